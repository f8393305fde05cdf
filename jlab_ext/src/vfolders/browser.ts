import { ILabShell, ILayoutRestorer } from '@jupyterlab/application';
import { FileBrowser, IFileBrowserFactory, Uploader } from '@jupyterlab/filebrowser';
import {
  addIcon,
  CommandToolbarButton,
  newFolderIcon,
  refreshIcon,
  ToolbarButton
} from '@jupyterlab/ui-components';

import { CommandIds, Context } from '../context';
import { vfolderIcon } from '../icon';
import { DRIVE, VfolderDrive } from './drive';
import { chooseVfolder } from './commands';

const BROWSER_ID = 'aliquot-vfolders';
const REFRESH_MS = 10_000;

/**
 * JupyterLab puts new notebooks in the folder of the file browser that was made or focused last,
 * even a hidden one. Its tracker can be moved only by focus events.
 */
function giveWayWhileHidden(
  browser: FileBrowser,
  shell: ILabShell,
  tracker: IFileBrowserFactory['tracker']
): void {
  const giveWay = () => {
    const other = tracker.find(each => each !== browser);
    if (other && tracker.currentWidget === browser && !browser.isVisible) {
      browser.node.dispatchEvent(new FocusEvent('focus'));
      other.node.dispatchEvent(new FocusEvent('focus'));
      other.node.dispatchEvent(new FocusEvent('blur'));
    }
  };
  tracker.currentChanged.connect(giveWay);
  shell.layoutModified.connect(giveWay);
}

/** No event tells of a new file. JupyterLab's own polling would go on behind other sidebars. */
function refreshWhileShown(browser: FileBrowser, shell: ILabShell): void {
  const refresh = () => void (document.hidden || browser.model.refresh().catch(() => null));
  let timer: number | undefined;
  shell.layoutModified.connect(() => {
    if (!browser.isVisible) {
      window.clearInterval(timer);
      timer = undefined;
    } else if (timer === undefined) {
      timer = window.setInterval(refresh, REFRESH_MS);
      refresh();
    }
  });
}

/** A second file browser, whose top has the vfolders. */
export function addVfolderBrowser(
  context: Context,
  shell: ILabShell,
  factory: IFileBrowserFactory,
  restorer: ILayoutRestorer | null
): void {
  const { commands, services, store } = context;
  services.contents.addDrive(new VfolderDrive(store.api.vfolders));

  const browser = factory.createFileBrowser(BROWSER_ID, {
    driveName: DRIVE,
    refreshInterval: Infinity
  });
  const { model, toolbar } = browser;
  browser.title.icon = vfolderIcon;
  browser.title.caption = 'Vfolders';
  browser.node.setAttribute('aria-label', 'Vfolders');
  const button = (icon: typeof refreshIcon, tooltip: string, work: () => Promise<unknown>) =>
    new ToolbarButton({ icon, tooltip, onClick: () => void work() });
  const create = {
    commands,
    id: CommandIds.newVfolder,
    icon: addIcon,
    label: '',
    caption: 'New Vfolder'
  };
  toolbar.addItem('new-vfolder', new CommandToolbarButton(create));
  toolbar.addItem(
    'new-folder',
    button(newFolderIcon, 'New Folder', () => browser.createNewDirectory())
  );
  toolbar.addItem('upload', new Uploader({ model }));
  toolbar.addItem(
    'refresh',
    button(refreshIcon, 'Refresh', () => model.refresh())
  );
  shell.add(browser, 'left', { rank: 110 });
  restorer?.add(browser, BROWSER_ID);
  giveWayWhileHidden(browser, shell, factory.tracker);
  refreshWhileShown(browser, shell);

  let shown = store.snapshot().vfolders;
  store.subscribe(() => {
    if (shown !== store.snapshot().vfolders && browser.isVisible) {
      shown = store.snapshot().vfolders;
      void model.refresh();
    }
  });

  commands.addCommand(CommandIds.openVfolder, {
    label: 'Open a Vfolder…',
    execute: async ({ id }) => {
      const vfolder = await chooseVfolder(store.snapshot().vfolders, id);
      if (vfolder) {
        shell.activateById(browser.id);
        await model.cd(`/${vfolder.full_name}`);
      }
    }
  });
}
