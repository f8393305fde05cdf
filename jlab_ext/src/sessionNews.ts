import { Notification, showErrorMessage } from '@jupyterlab/apputils';

import { Session } from './api/client';
import { CommandIds, Context, documentOf } from './context';
import { placeOf } from './format';
import { hasEnded } from './store';

/** What happens within this time is told together. */
const GATHERING_MS = 500;
const MOST_TOLD_SINGLY = 3;
const SHOWN_MS = 8000;

type Outcome = 'started' | Session['state'];

/** Tell the user when a session of theirs starts after waiting, and when a job of theirs ends. */
export function announceStartsAndEnds(context: Context): void {
  const { store } = context;
  const waited = new Set<string>();
  const news = new Map<string, Session>();
  const arrays = new ArrayTallies();

  const tellAll = () => {
    const { sessions } = store.snapshot();
    const single = [...news.values()].filter(session => !session.array);
    news.clear();
    if (single.length > MOST_TOLD_SINGLY) {
      tell(context, `Of your sessions, ${counted(single.map(outcomeOf))}.`, single.map(outcomeOf));
    } else {
      single.forEach(each => tell(context, sentenceOn(each), [outcomeOf(each)], each));
    }
    for (const { name, outcomes } of arrays.takeFinished(sessions)) {
      tell(context, `The array ${name} has ended: ${counted(outcomes)}.`, outcomes);
    }
  };

  store.moved.connect((_, session) => {
    const { user } = store;
    if (session.owner !== user) {
      return;
    }
    if (session.state === 'queued' && session.reason) {
      waited.add(session.id);
    }
    const hasWaited =
      (session.state === 'running' || hasEnded(session)) && waited.delete(session.id);
    const isAsked = session.message === `Stopped by ${user}.`;
    if (hasEnded(session) ? session.kind === 'batch' && !isAsked : hasWaited) {
      if (news.size === 0) {
        setTimeout(tellAll, GATHERING_MS);
      }
      news.set(session.id, session);
      arrays.note(session);
    }
  });
  addDesktopCommand(context);
}

/** A sweep is told once, when the last of it has ended. */
class ArrayTallies {
  private readonly tallies = new Map<string, { name: string; outcomes: Outcome[] }>();

  note(session: Session): void {
    if (session.array && hasEnded(session)) {
      const name = session.name.replace(/-\d+$/, '');
      const tally = this.tallies.get(session.array.id) ?? { name, outcomes: [] };
      tally.outcomes.push(session.state);
      this.tallies.set(session.array.id, tally);
    }
  }

  takeFinished(sessions: readonly Session[]): { name: string; outcomes: Outcome[] }[] {
    const going = new Set(sessions.filter(each => !hasEnded(each)).map(each => each.array?.id));
    const finished = [...this.tallies].filter(([id]) => !going.has(id));
    finished.forEach(([id]) => this.tallies.delete(id));
    return finished.map(([, tally]) => tally);
  }
}

function outcomeOf(session: Session): Outcome {
  return hasEnded(session) ? session.state : 'started';
}

/** As in "12 succeeded, 2 failed". */
function counted(outcomes: Outcome[]): string {
  const count = (outcome: Outcome) => outcomes.filter(each => each === outcome).length;
  return [...new Set(outcomes)]
    .sort((a, b) => count(b) - count(a))
    .map(outcome => `${count(outcome)} ${outcome}`)
    .join(', ');
}

function sentenceOn(session: Session): string {
  if (!hasEnded(session)) {
    return `${session.name} has started on ${placeOf(session)}.`;
  }
  const verb = session.state === 'cancelled' ? 'was' : 'has';
  return `${session.name} ${verb} ${session.state}. ${session.message?.split('\n')[0] ?? ''}`.trim();
}

function tell(context: Context, text: string, outcomes: Outcome[], session?: Session): void {
  const command = session && documentOf(context, session) ? CommandIds.open : CommandIds.logs;
  const show = () =>
    void (session
      ? context.commands.execute(command, { id: session.id })
      : context.commands.execute(CommandIds.showSidebar));
  const hasFailed = outcomes.includes('failed');
  const type = hasFailed ? 'error' : outcomes.includes('cancelled') ? 'warning' : 'success';
  const actions = [{ label: 'Show', callback: show }];
  Notification.emit(text, type, { autoClose: hasFailed ? false : SHOWN_MS, actions });

  if (desktopPermission() === 'granted' && !document.hasFocus()) {
    // With a tag, several windows of JupyterLab make one notification between them.
    new window.Notification('Aliquot', { body: text, tag: text }).onclick = () => {
      window.focus();
      show();
    };
  }
}

function desktopPermission(): NotificationPermission {
  return 'Notification' in window ? window.Notification.permission : 'denied';
}

function addDesktopCommand({ commands }: Context): void {
  commands.addCommand(CommandIds.notifyDesktop, {
    label: 'Allow Desktop Notifications',
    isEnabled: () => desktopPermission() !== 'granted',
    execute: async () => {
      if (desktopPermission() === 'default') {
        await window.Notification.requestPermission();
      }
      if (desktopPermission() === 'denied') {
        await showErrorMessage(
          'The Browser Refuses',
          'Allow notifications in its settings for this site, which must be on HTTPS or localhost.'
        );
      }
    }
  });
}
