import { Notification } from '@jupyterlab/apputils';

import { Session } from './api/client';
import { CommandIds, Context } from './context';
import { isWarned } from './format';
import { ClusterState } from './store';

function ownWarned({ info, sessions }: ClusterState): Session[] {
  return sessions.filter(session => isWarned(session) && session.owner === info?.user);
}

/** Show a warning for as long as it applies: the session may be stopped if it goes unheeded. */
export function announceWarnings({ store, commands }: Context): void {
  const shown = new Map<string, string>();
  const keyOf = ({ id, name, message, idle }: Session) =>
    `${id} ${name} ${message} ${idle?.warned_at ?? ''}`;
  store.subscribe(() => {
    const warned = new Map(ownWarned(store.snapshot()).map(session => [keyOf(session), session]));
    for (const [key, id] of shown) {
      if (!warned.has(key)) {
        Notification.dismiss(id);
        shown.delete(key);
      }
    }
    for (const [key, { id, name, message, reason }] of warned) {
      if (!shown.has(key)) {
        const keep = {
          label: 'Keep',
          callback: () => void commands.execute(CommandIds.keep, { id })
        };
        const actions = reason === 'idle' ? [keep] : [];
        shown.set(key, Notification.warning(`${name}: ${message}`, { autoClose: false, actions }));
      }
    }
  });
}

/** A page on a locked screen has been seen by nobody. A click or a key says otherwise. */
export function reportSeenWarnings({ store }: Context): void {
  const report = (event: Event) => {
    for (const session of event.isTrusted ? ownWarned(store.snapshot()) : []) {
      if (session.reason === 'idle' && !session.idle?.seen_at && isOnScreen(session)) {
        store.api.noteSeen(session.id).catch(() => null); // The next click tries again.
      }
    }
  };
  for (const type of ['pointerdown', 'keydown']) {
    document.addEventListener(type, report, { capture: true, passive: true });
  }
}

/** With notifications silenced, or another sidebar in front, it may not be. */
function isOnScreen({ name, message }: Session): boolean {
  const places = document.querySelectorAll('.jp-toast-message, .aq-Session.aq-mod-warned');
  return [...places].some(
    ({ textContent, clientHeight }) =>
      clientHeight > 0 &&
      textContent?.includes(name) &&
      textContent.includes(message?.slice(0, 10) ?? '')
  );
}
