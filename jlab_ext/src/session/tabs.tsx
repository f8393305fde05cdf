import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import { MainAreaWidget, showErrorMessage, WidgetTracker } from '@jupyterlab/apputils';
import * as React from 'react';

import { messageOf } from '../api/client';
import { Panel } from '../components/Panel';
import { CommandIds, Context } from '../context';
import { aliquotIcon } from '../icon';
import { choose } from '../sessionCommands';
import { SessionTab, View, VIEWS } from './SessionTab';

const LINK_PARAMETER = 'aliquot-session';

class Tab extends MainAreaWidget {
  view: View = 'overview';

  constructor(
    context: Context,
    readonly sessionId: string
  ) {
    const onName = (name: string) => void (content.title.label = name);
    const onView = (view: View) =>
      void context.commands.execute(CommandIds.showSession, { id: sessionId, view });
    const content: Panel = new Panel(() => (
      <SessionTab {...{ context, onName, onView }} id={sessionId} view={this.view} />
    ));
    content.addClass('aq-SessionTab');
    content.title.label = context.store.session(sessionId)?.name ?? sessionId;
    content.title.icon = aliquotIcon;
    super({ content });
    this.toolbar.hide();
    this.id = `aliquot-session-${sessionId}`;
  }
}

/** Both commands take `{ id }`. From the palette, which gives none, they ask which session. */
export function addSessionTabs(
  context: Context,
  shell: JupyterFrontEnd.IShell,
  restorer: ILayoutRestorer | null
): void {
  const { commands } = context;
  const tabs = new WidgetTracker<Tab>({ namespace: 'aliquot-sessions' });

  const show = async (given: unknown, view: unknown) => {
    const id = (given as string | undefined) ?? (await choose(context, null, s => !s.outline))?.id;
    if (!id) {
      return;
    }
    const tab = tabs.find(each => each.sessionId === id) ?? new Tab(context, id);
    tab.view = VIEWS.find(each => each === view) ?? tab.view;
    tab.content.update();
    if (!tab.isAttached) {
      shell.add(tab, 'main');
    }
    if (!tab.node.contains(document.activeElement)) {
      shell.activateById(tab.id);
    }
    await (tabs.has(tab) ? tabs.save(tab) : tabs.add(tab));
  };

  commands.addCommand(CommandIds.showSession, {
    label: 'Show a Session…',
    execute: ({ id, view }) => show(id, view)
  });
  commands.addCommand(CommandIds.logs, {
    label: "Show a Session's Logs…",
    execute: ({ id }) => show(id, 'logs')
  });
  void restorer?.restore(tabs, {
    command: CommandIds.showSession,
    args: tab => ({ id: tab.sessionId, view: tab.view }),
    name: tab => tab.sessionId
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
    const { id } = await context.store.api.session(reference);
    await context.commands.execute(CommandIds.logs, { id });
  } catch (error) {
    await showErrorMessage('Cannot Open the Session', messageOf(error));
  }
}
