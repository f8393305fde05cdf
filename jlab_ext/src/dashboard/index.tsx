import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import { ICommandPalette, MainAreaWidget, WidgetTracker } from '@jupyterlab/apputils';
import { ILauncher } from '@jupyterlab/launcher';
import * as React from 'react';

import { AdministrationApi } from '../api/administration';
import { ReportApi } from '../api/reports';
import { Panel } from '../components/Panel';
import { Context } from '../context';
import { aliquotIcon } from '../icon';
import { addAdministrationCommands } from './administration/commands';
import { Board, DashboardIds } from './board';
import { Dashboard, isView, View } from './Dashboard';

const ID = 'aliquot-dashboard';

interface Places {
  shell: JupyterFrontEnd.IShell;
  restorer: ILayoutRestorer | null;
  palette: ICommandPalette | null;
  launcher: ILauncher | null;
}

/** The command takes the `view` to show. */
export function addDashboard(context: Context, places: Places): void {
  const { shell, restorer, palette, launcher } = places;
  const settings = context.services.serverSettings;
  const board: Board = {
    ...context,
    administration: new AdministrationApi(settings),
    reports: new ReportApi(settings)
  };
  const tracker = new WidgetTracker<MainAreaWidget>({ namespace: ID });
  let view: View = 'nodes';

  function turnTo(next: View): void {
    view = next;
    tracker.forEach(widget => {
      widget.content.update();
      void tracker.save(widget);
    });
  }

  function create(): MainAreaWidget {
    const content = new Panel(() => <Dashboard board={board} view={view} onTurn={turnTo} />);
    content.addClass('aq-Dashboard');
    const widget = new MainAreaWidget({ content });
    widget.id = ID;
    widget.title.label = 'Aliquot Dashboard';
    widget.title.icon = aliquotIcon;
    void tracker.add(widget);
    shell.add(widget, 'main');
    return widget;
  }

  context.commands.addCommand(DashboardIds.open, {
    label: ({ isLauncher }) => (isLauncher ? 'Aliquot Dashboard' : 'Open the Dashboard'),
    caption: 'Nodes, the queue, history, storage, usage and the team',
    icon: ({ isLauncher }) => (isLauncher ? aliquotIcon : undefined),
    execute: args => {
      if (isView(args.view)) {
        turnTo(args.view);
      }
      const widget = tracker.find(() => true) ?? create();
      shell.activateById(ID);
      return widget;
    }
  });
  addAdministrationCommands(board);

  for (const command of Object.values(DashboardIds)) {
    palette?.addItem({ command, category: 'Aliquot' });
  }
  launcher?.add({ command: DashboardIds.open, args: { isLauncher: true }, category: 'Other' });
  void restorer?.restore(tracker, {
    command: DashboardIds.open,
    args: () => ({ view }),
    name: () => ID
  });
}
