import * as React from 'react';

import { HistoryEntry, messageOf, Session } from '../api/client';
import { Message, Notice } from '../components/Message';
import { usePages } from '../components/Pages';
import { Store } from '../store';

const ENTRIES_SHOWN = 50;
/** Steps often come several at once. */
const GATHERING_MS = 300;

export function History({ store, id }: { store: Store; id: string }): JSX.Element {
  const [entries, problem] = useHistory(store, id);
  const [shown, pager] = usePages(entries, ENTRIES_SHOWN, 'steps');
  const hasAttempts = entries.some(entry => entry.attempt > 1);
  return (
    <section aria-label="History">
      <h3>History</h3>
      {problem && <Notice kind="error" text={problem} />}
      <ol className="aq-History">
        {shown.map(entry => (
          <li key={entry.id}>
            <time dateTime={entry.time}>{exactTime(entry.time)}</time>
            <span>
              <strong>{headlineOf(entry)}</strong>
              {hasAttempts && ` · attempt ${entry.attempt}`}
            </span>
            {entry.message && (
              <span className="aq-History-message">
                <Message text={entry.message.split('\n')[0] ?? ''} />
              </span>
            )}
          </li>
        ))}
      </ol>
      {pager}
    </section>
  );
}

/** Newest first. It is asked for again when something happens, and after a time without contact. */
function useHistory(store: Store, id: string): [HistoryEntry[], string | null] {
  const [entries, setEntries] = React.useState<HistoryEntry[]>([]);
  const [problem, setProblem] = React.useState<string | null>(null);
  const isOnline = React.useSyncExternalStore(store.subscribe, () => !store.snapshot().offline);

  React.useEffect(() => {
    if (!isOnline) {
      return;
    }
    let timer: number | undefined;
    const ask = () => {
      timer = undefined;
      store.api.history(id).then(
        found => {
          // A history only grows, so of answers that overtake each other the longer is the later.
          setEntries(known => (found.length > known.length ? [...found].reverse() : known));
          setProblem(null);
        },
        error => setProblem(messageOf(error))
      );
    };
    const notice = (_: Store, session: Session) => {
      if (session.id === id) {
        timer ??= window.setTimeout(ask, GATHERING_MS);
      }
    };
    ask();
    store.happened.connect(notice);
    return () => {
      store.happened.disconnect(notice);
      window.clearTimeout(timer);
    };
  }, [store, id, isOnline]);
  return [entries, problem];
}

/** To a person, the release of its grant is its end, or its return to the queue. */
function headlineOf({ event, state }: HistoryEntry): string {
  const words = event === 'released' ? state.replace('queued', 'queued again') : event;
  return words.charAt(0).toUpperCase() + words.slice(1).replaceAll('-', ' ');
}

function exactTime(text: string): string {
  const day = { month: 'short', day: 'numeric' } as const;
  const time = { hour: 'numeric', minute: '2-digit', second: '2-digit' } as const;
  return new Date(text).toLocaleString(undefined, { ...day, ...time });
}
