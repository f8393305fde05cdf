import { Notification, showErrorMessage } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';

import { JobConfig, messageOf, Work } from './api/client';
import { CommandIds, Context } from './context';
import { choose } from './sessionCommands';

/** Sending a folder along can take longer. */
const PATIENCE_MS = 2000;

/** Submit a job and show its output. False, after telling the user why, if it is refused. */
export async function submit(context: Context, config: JobConfig, work: Work): Promise<boolean> {
  const timer = setTimeout(() => {
    progress = Notification.emit('Sending the job…', 'in-progress', { autoClose: false });
  }, PATIENCE_MS);
  let progress: string | undefined;
  try {
    const { id } = await context.store.api.submit(config, work).finally(() => {
      clearTimeout(timer);
      if (progress) {
        Notification.dismiss(progress);
      }
    });
    await context.commands.execute(CommandIds.logs, { id });
    return true;
  } catch (error) {
    await showErrorMessage('Cannot Submit That Job', messageOf(error));
    return false;
  }
}

/** The commands that send a folder off with a job, and bring its results back. */
export function addJobCommands(context: Context, browser: IDefaultFileBrowser | null): void {
  const { commands, store } = context;

  commands.addCommand(CommandIds.submit, {
    label: 'Submit a Job',
    execute: ({ command, ...config }) =>
      submit(context, config, { command: command as string, folder: browser?.model.path ?? '' })
  });

  commands.addCommand(CommandIds.fetchOutputs, {
    label: "Fetch a Session's Outputs…",
    execute: async ({ id }) => {
      const session = await choose(context, id, each => each.has_copy);
      if (session) {
        const fetching = store.api.fetchOutputs(session.id);
        Notification.promise(fetching, {
          pending: { message: `Fetching the outputs of ${session.name}…` },
          success: { message: summary => summary as string, options: { autoClose: 8000 } },
          error: { message: messageOf }
        });
        await fetching.then(() => browser?.model.refresh(), messageOf);
      }
    }
  });
}
