import * as React from 'react';

import { messageOf, Session } from '../api/client';
import { Notice } from '../components/Message';
import { Context } from '../context';
import { titleOf } from '../format';
import { Store } from '../store';
import { Header } from './Header';
import { History } from './History';
import { Logs } from './Logs';
import { Members } from './Members';
import { Specification } from './Specification';
import { Use } from './Use';

export const VIEWS = ['overview', 'logs', 'specification'] as const;
export type View = (typeof VIEWS)[number];

interface Props {
  context: Context;
  id: string;
  view: View;
  onView: (view: View) => void;
  onName: (name: string) => void;
}

export function SessionTab({ context, id, view, onView, onName }: Props): JSX.Element {
  const { store } = context;
  const [session, problem] = useSession(store, id);
  const offline = React.useSyncExternalStore(store.subscribe, () => store.snapshot().offline);
  const name = session && titleOf(session, store.snapshot().info);
  React.useEffect(() => void (name && onName(name)), [name, onName]);

  const trouble = offline ? `${offline} Trying again…` : problem;
  if (!session) {
    return trouble ? <Notice kind="error" text={trouble} /> : <p className="aq-Empty">Loading…</p>;
  }
  return (
    <>
      {offline && <Notice kind="error" text={`${offline} Trying again…`} />}
      <Header context={context} session={session} />
      {session.outline ? (
        <div className="aq-SessionTab-page">
          <Notice
            kind="info"
            text={`Only ${session.owner} can see what it runs, and its output.`}
          />
          <Members context={context} session={session} />
        </div>
      ) : (
        <Views view={view} onView={onView}>
          {view === 'overview' && (
            <>
              <Use context={context} session={session} />
              <Members context={context} session={session} />
              <History store={store} id={session.id} />
            </>
          )}
          {view === 'logs' && <Logs api={store.api} session={session} />}
          {view === 'specification' && <Specification session={session} />}
        </Views>
      )}
    </>
  );
}

/** The store has only the last few that ended, so any other is asked for. */
function useSession(store: Store, id: string): [Session | undefined, string | null] {
  const listed = React.useSyncExternalStore(store.subscribe, () => store.session(id));
  const isMissing = React.useSyncExternalStore(store.subscribe, () => {
    const { info, offline } = store.snapshot();
    return info !== null && offline === null && !store.session(id);
  });
  const [last, setLast] = React.useState(listed);
  const [problem, setProblem] = React.useState<string | null>(null);
  if (listed && listed !== last) {
    setLast(listed);
  }
  React.useEffect(() => {
    if (isMissing) {
      store.api.session(id).then(setLast, error => setProblem(messageOf(error)));
    }
  }, [store, id, isMissing]);
  return [listed ?? last, problem];
}

function Views(props: Pick<Props, 'view' | 'onView'> & { children: React.ReactNode }): JSX.Element {
  const { view, onView, children } = props;
  const id = React.useId();
  const move = (event: React.KeyboardEvent<HTMLElement>) => {
    const step = { ArrowRight: 1, ArrowLeft: VIEWS.length - 1 }[event.key];
    if (step) {
      const next = event.currentTarget.children[(VIEWS.indexOf(view) + step) % VIEWS.length];
      (next as HTMLElement).focus();
      (next as HTMLElement).click();
    }
  };
  return (
    <>
      <div className="aq-SessionTab-views" role="tablist" aria-label="Views" onKeyDown={move}>
        {VIEWS.map(each => (
          <button
            key={each}
            id={id + each}
            role="tab"
            aria-selected={each === view}
            tabIndex={each === view ? 0 : -1}
            onClick={() => onView(each)}
          >
            {each.charAt(0).toUpperCase() + each.slice(1)}
          </button>
        ))}
      </div>
      <div
        key={view}
        className={`aq-SessionTab-page aq-mod-${view}`}
        role="tabpanel"
        aria-labelledby={id + view}
        tabIndex={view === 'logs' ? undefined : 0}
      >
        {children}
      </div>
    </>
  );
}
