import * as React from 'react';

import { Session } from '../api/client';
import { Context, documentOf } from '../context';
import { hasEnded, lastEndedFirst } from '../store';
import { Filter, matcherFor, usePages } from './Pages';
import { SessionRow } from './SessionRow';

const WAITING_SHOWN = 10;
const ACTIVE_SHOWN = 15;
const ENDED_SHOWN = 5;

export function SessionList(props: {
  context: Context;
  sessions: readonly Session[];
}): JSX.Element {
  const { context, sessions } = props;
  const [query, setQuery] = React.useState('');
  const user = context.store.snapshot().info?.user;
  const groups = React.useMemo(() => grouped(sessions, query, user), [sessions, query, user]);
  const [waiting, waitingPager] = usePages(groups.waiting, WAITING_SHOWN, 'waiting', query);
  const [active, activePager] = usePages(groups.active, ACTIVE_SHOWN, 'running', query);
  const [ended, endedPager] = usePages(groups.ended, ENDED_SHOWN, 'ended', query);
  const list = (label: string, group: Session[]) =>
    group.length > 0 && (
      <ul className="aq-Sessions" aria-label={label}>
        {group.map(session => (
          <SessionRow
            key={session.id}
            {...{ context, session }}
            hasDocument={documentOf(context, session) !== undefined}
          />
        ))}
      </ul>
    );

  return (
    <>
      {(query || waitingPager || activePager) && (
        <Filter label="Filter sessions" value={query} onChange={setQuery} />
      )}
      {query && waiting.length + active.length + ended.length === 0 && (
        <p className="aq-Empty">No session matches.</p>
      )}
      {!query && waiting.length + active.length === 0 && (
        <p className="aq-Empty">
          Nothing is running. Launch a notebook, or use <code>aliquot run</code> in a terminal.
        </p>
      )}
      {list('Waiting', waiting)}
      {waitingPager}
      {list('Running', active)}
      {activePager}
      {ended.length > 0 && <h3 className="aq-Subheading">Recently ended</h3>}
      {list('Recently ended', ended)}
      {endedPager}
    </>
  );
}

/** A sweep, or a large team, must not push one's own notebooks and jobs out of sight. */
function grouped(sessions: readonly Session[], query: string, user?: string) {
  const matches = matcherFor(query);
  const found = sessions.filter(session => matches(() => wordsOf(session)));
  const isOwn = (session: Session) => Number(session.owner === user);
  const isOwnKernel = (session: Session) => isOwn(session) * Number(session.kind === 'kernel');
  const place = (session: Session) => session.position ?? Number.MAX_SAFE_INTEGER;
  return {
    waiting: found
      .filter(session => session.state === 'queued')
      .sort((a, b) => isOwnKernel(b) - isOwnKernel(a) || place(a) - place(b)),
    active: found
      .filter(session => session.state !== 'queued' && !hasEnded(session))
      .sort((a, b) => isOwnKernel(b) - isOwnKernel(a) || isOwn(b) - isOwn(a)),
    ended: lastEndedFirst(found)
  };
}

function wordsOf({ name, id, owner, project, state, members }: Session): unknown[] {
  return [name, id, owner, project, state, members.map(member => member.node)];
}
