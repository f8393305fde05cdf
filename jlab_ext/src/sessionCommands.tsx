import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import {
  Dialog,
  InputDialog,
  MainAreaWidget,
  showDialog,
  showErrorMessage,
  WidgetTracker
} from '@jupyterlab/apputils';
import { listIcon, ReactWidget } from '@jupyterlab/ui-components';
import * as React from 'react';

import { messageOf, Session } from './api/client';
import { LogView } from './components/LogView';
import { CommandIds, Context, documentOf } from './context';
import { confirm } from './dialogs';
import { statusOf, titleOf } from './format';
import { mayStop } from './store';

const LINK_PARAMETER = 'aliquot-session';

/** The commands on a session. From the palette, which gives no id, each asks which session. */
export function addSessionCommands(
  context: Context,
  shell: JupyterFrontEnd.IShell,
  restorer: ILayoutRestorer | null
): void {
  const { commands, store } = context;
  const logs = new WidgetTracker<MainAreaWidget>({ namespace: 'aliquot-logs' });
  const logPrefix = 'aliquot-log-';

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

  commands.addCommand(CommandIds.logs, {
    label: "Show a Session's Logs…",
    execute: async args => {
      const session = await choose(context, args.id, each => !each.outline);
      const id = session?.id ?? (args.id as string | undefined);
      if (!id) {
        return;
      }
      if (!logs.find(widget => widget.id === logPrefix + id)) {
        const content = ReactWidget.create(<LogView store={store} id={id} />);
        content.addClass('aq-Log');
        const widget = new MainAreaWidget({ content });
        widget.id = logPrefix + id;
        widget.title.label = session ? session.name : ((args.title as string) ?? id);
        widget.title.icon = listIcon;
        await logs.add(widget);
        shell.add(widget, 'main');
      }
      shell.activateById(logPrefix + id);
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

  void restorer?.restore(logs, {
    command: CommandIds.logs,
    args: widget => ({ id: widget.id.slice(logPrefix.length), title: widget.title.label }),
    name: widget => widget.id
  });
}

/** A link such as `lab?aliquot-session=ID` opens that session. */
export async function openLinkedSession(context: Context, restored: Promise<void>): Promise<void> {
  const reference = new URLSearchParams(window.location.search).get(LINK_PARAMETER);
  if (!reference) {
    return;
  }
  await restored;
  const address = new URL(window.location.href);
  address.searchParams.delete(LINK_PARAMETER);
  window.history.replaceState(window.history.state, '', address);
  await context.commands.execute(CommandIds.showSidebar);
  try {
    const session = await context.store.api.session(reference);
    if (session.outline) {
      const whose = `${session.name} is ${session.owner}'s, who alone can read its output.`;
      await showDialog({ title: statusOf(session), body: whose, buttons: [Dialog.okButton()] });
    } else {
      await context.commands.execute(CommandIds.logs, { id: session.id, title: session.name });
    }
  } catch (error) {
    await showErrorMessage('Cannot Open the Session', messageOf(error));
  }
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
  const sessions = context.store.snapshot().sessions.filter(isEligible);
  if (id) {
    return sessions.find(session => session.id === id);
  }
  if (sessions.length === 0) {
    await showErrorMessage('No Such Session', 'There is no session that this applies to.');
    return undefined;
  }
  const items = sessions.map(session => `${session.name} (${session.id})`);
  const { value } = await InputDialog.getItem({ title: 'Which Session?', items });
  return sessions[items.indexOf(value ?? '')];
}
