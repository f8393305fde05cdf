import {
  ILabShell,
  ILayoutRestorer,
  JupyterFrontEnd,
  JupyterFrontEndPlugin
} from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser, IFileBrowserFactory } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Api } from './api/client';
import { addApps } from './apps';
import { KernelChip } from './components/KernelChip';
import { Panel } from './components/Panel';
import { Sidebar } from './components/Sidebar';
import { CommandIds, Context } from './context';
import { addDashboard } from './dashboard';
import { aliquotIcon, launcherIconUrl } from './icon';
import { addJobCommands } from './jobCommands';
import { addKernelCommands } from './kernelCommands';
import { announceEarlyFailure, announceKernelEndings, cancelWaitingOnClose } from './kernelNews';
import { addLoginCommands } from './loginCommands';
import { addMlflowCommands } from './mlflowCommands';
import { addNodeCommands } from './nodeCommands';
import { addPresetCommands } from './presetCommands';
import { addRunFile } from './runFile';
import { addRunAgain } from './session/runAgain';
import { addSessionTabs, openLinkedSession } from './session/tabs';
import { addSessionCommands } from './sessionCommands';
import { announceStartsAndEnds } from './sessionNews';
import { Store } from './store';
import { addVfolderBrowser } from './vfolders/browser';
import { addCacheCommands } from './vfolders/cacheCommands';
import { addVfolderCommands } from './vfolders/commands';
import { announceWarnings, reportSeenWarnings } from './warnings';

const SIDEBAR_ID = 'aliquot-sidebar';

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  labShell: ILabShell | null,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
  launcher: ILauncher | null,
  browser: IDefaultFileBrowser | null,
  browsers: IFileBrowserFactory | null
): void {
  const store = new Store(new Api(app.serviceManager.serverSettings));
  const context: Context = { store, commands: app.commands, services: app.serviceManager };
  void store.connect();

  const sidebar = new Panel(() => <Sidebar context={context} />);
  sidebar.id = SIDEBAR_ID;
  sidebar.addClass('aq-Sidebar');
  sidebar.title.icon = aliquotIcon;
  sidebar.title.caption = 'Aliquot';
  app.shell.add(sidebar, 'left', { rank: 150 });
  restorer?.add(sidebar, SIDEBAR_ID);
  app.commands.addCommand(CommandIds.showSidebar, {
    label: 'Show GPUs and Sessions',
    execute: () => app.shell.activateById(SIDEBAR_ID)
  });
  void Promise.all([labShell?.restored, app.restored]).then(([layout]) => {
    if (layout?.fresh) {
      app.shell.activateById(SIDEBAR_ID);
    }
  });

  addKernelCommands(context, notebooks, browser);
  addSessionCommands(context);
  addSessionTabs(context, app.shell, restorer);
  void openLinkedSession(context, app.restored);
  addJobCommands(context, browser);
  addRunAgain(context);
  if (browser) {
    addRunFile(context, app, browser);
  }
  addPresetCommands(context);
  addNodeCommands(context);
  addLoginCommands(context);
  addApps(context, palette);
  addMlflowCommands(context);
  addVfolderCommands(context);
  addCacheCommands(context);
  if (browsers && labShell) {
    addVfolderBrowser(context, labShell, browsers, restorer);
  }
  addDashboard(context, { shell: app.shell, restorer, palette, launcher });
  announceKernelEndings(context);
  announceStartsAndEnds(context);
  announceWarnings(context);
  reportSeenWarnings(context);
  const needArguments: string[] = [CommandIds.launch, CommandIds.submit, CommandIds.savePreset];
  for (const command of Object.values(CommandIds).filter(id => !needArguments.includes(id))) {
    palette?.addItem({ command, category: 'Aliquot' });
  }
  launcher?.add({
    command: CommandIds.launchDialog,
    args: { isLauncher: true },
    category: 'Notebook',
    kernelIconUrl: launcherIconUrl
  });

  app.docRegistry.addWidgetExtension('Notebook', {
    createNew: (panel: NotebookPanel) => {
      announceEarlyFailure(panel);
      cancelWaitingOnClose(context, panel);
      const chip = ReactWidget.create(<KernelChip context={context} panel={panel} />);
      if (!panel.toolbar.insertBefore('kernelName', 'aliquot', chip)) {
        panel.toolbar.addItem('aliquot', chip);
      }
      return chip;
    }
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyterlab-aliquot:plugin',
  description: 'Launches kernels on GPU shares, and shows who holds what.',
  autoStart: true,
  requires: [INotebookTracker],
  optional: [
    ILabShell,
    ILayoutRestorer,
    ICommandPalette,
    ILauncher,
    IDefaultFileBrowser,
    IFileBrowserFactory
  ],
  activate
};

export default plugin;
