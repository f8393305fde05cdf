import { ServiceManager, Session as JupyterSession } from '@jupyterlab/services';
import { CommandRegistry } from '@lumino/commands';

import { Session } from './api/client';
import { Store } from './store';

/** What every part of the extension works with. */
export interface Context {
  store: Store;
  commands: CommandRegistry;
  services: ServiceManager.IManager;
}

export const CommandIds = {
  showSidebar: 'aliquot:show-sidebar',
  launch: 'aliquot:launch',
  launchDialog: 'aliquot:launch-dialog',
  submit: 'aliquot:submit',
  runFile: 'aliquot:run-file',
  runAgain: 'aliquot:run-again',
  savePreset: 'aliquot:save-preset',
  removePreset: 'aliquot:remove-preset',
  notifyDesktop: 'aliquot:notify-desktop',
  fetchOutputs: 'aliquot:fetch-outputs',
  resize: 'aliquot:resize',
  open: 'aliquot:open',
  showSession: 'aliquot:show-session',
  logs: 'aliquot:logs',
  stop: 'aliquot:stop',
  keep: 'aliquot:keep',
  logIn: 'aliquot:log-in',
  logOut: 'aliquot:log-out',
  drain: 'aliquot:drain',
  resume: 'aliquot:resume',
  startMlflow: 'aliquot:start-mlflow',
  openMlflow: 'aliquot:open-mlflow',
  newVfolder: 'aliquot:new-vfolder',
  openVfolder: 'aliquot:open-vfolder',
  shareVfolder: 'aliquot:share-vfolder',
  renameVfolder: 'aliquot:rename-vfolder',
  cloneVfolder: 'aliquot:clone-vfolder',
  removeVfolder: 'aliquot:remove-vfolder',
  restoreVfolder: 'aliquot:restore-vfolder',
  warm: 'aliquot:warm',
  pin: 'aliquot:pin',
  unpin: 'aliquot:unpin',
  evict: 'aliquot:evict'
} as const;

/** The notebook or console of this Jupyter server that uses a session's kernel. */
export function documentOf(context: Context, session: Session): JupyterSession.IModel | undefined {
  return [...context.services.sessions.running()].find(
    document => document.kernel?.id === session.kernel_id
  );
}
