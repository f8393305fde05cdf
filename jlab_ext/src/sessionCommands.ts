import { showErrorMessage } from '@jupyterlab/apputils';

import { messageOf, Session } from './api/client';
import { CommandIds, Context, documentOf } from './context';
import { confirm, pick } from './dialogs';
import { titleOf } from './format';
import { mayStop } from './store';

/** The commands on a session. From the palette, which gives no id, each asks which session. */
export function addSessionCommands(context: Context): void {
  const { commands, store } = context;

  commands.addCommand(CommandIds.open, {
    label: "Open a Session's Notebook…",
    execute: async ({ id }) => {
      const session = await choose(context, id, each => Boolean(documentOf(context, each)));
      const document = session && documentOf(context, session);
      if (document) {
        const command = document.type === 'console' ? 'console:open' : 'docmanager:open';
        await commands.execute(command, { path: document.path });
      }
    }
  });

  commands.addCommand(CommandIds.stop, {
    label: 'Stop a Session…',
    execute: async ({ id }) => {
      const session = await choose(context, id, each => mayStop(store.snapshot().info, each));
      if (session) {
        await stop(context, session).catch(error =>
          showErrorMessage('Cannot Stop It', messageOf(error))
        );
      }
    }
  });

  commands.addCommand(CommandIds.keep, {
    label: 'Keep an Idle Session…',
    execute: async ({ id }) => {
      const session = await choose(context, id, each => each.idle !== null && !each.outline);
      if (session) {
        await store.api
          .keep(session.id)
          .catch(error => showErrorMessage('Cannot Keep It', messageOf(error)));
      }
    }
  });
}

async function stop(context: Context, session: Session): Promise<void> {
  const title = titleOf(session, context.store.snapshot().info);
  const loss = ['batch', 'service'].includes(session.kind)
    ? 'Its processes will be ended.'
    : 'Its variables will be lost.';
  if (session.state !== 'queued' && !(await confirm(`Stop ${title}?`, loss, 'Stop'))) {
    return;
  }
  // Through Jupyter where it is ours, so that the kernel exits in good order and its notebook knows.
  const document = documentOf(context, session);
  await (document
    ? context.services.sessions.shutdown(document.id)
    : context.store.api.stop(session.id));
}

export async function choose(
  context: Context,
  id: unknown,
  isEligible: (session: Session) => boolean
): Promise<Session | undefined> {
  if (id) {
    // The store has only the last few that ended.
    const { store } = context;
    const session =
      store.session(id as string) ?? (await store.api.session(id as string).catch(() => undefined));
    return session && isEligible(session) ? session : undefined;
  }
  const sessions = context.store.snapshot().sessions.filter(isEligible);
  return pick('Session', sessions, session => `${session.name} (${session.id})`);
}
