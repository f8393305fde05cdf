import * as React from 'react';

import { Session } from '../api/client';
import { Message } from '../components/Message';
import { matcherFor } from '../components/Pages';
import { CommandIds } from '../context';
import { formatDuration, formatTime, PLACES_FOLLOWED } from '../format';
import { mayStop } from '../store';
import { ViewProps } from './board';
import { Action, Search, SessionLink } from './controls';
import { Table } from './Table';
import { useNow } from './updates';

/** For others' sessions, whose messages are private. */
const REASONS: Record<string, string> = {
  'insufficient-gpu': 'Not enough GPU is free.',
  'insufficient-cpu': 'Not enough CPUs are free.',
  'insufficient-memory': 'Not enough memory is free.',
  'queued-behind': 'Room is being kept for a session ahead of it.',
  unschedulable: 'No node can run it at present.',
  'node-drained': 'A node that it needs is drained or closed.',
  'node-unreachable': 'A node that it needs cannot be reached.',
  'gpu-out-of-service': 'A GPU that it needs is out of service.',
  dependency: 'It waits for another session to end.',
  'start-time': 'Its start time has not come.',
  'array-limit': 'Its array already runs as many as it may.',
  quota: 'A quota holds it back.'
};

export function Queue({ board, cluster, info }: ViewProps): JSX.Element {
  const [search, setSearch] = React.useState('');
  const now = useNow(5);
  const waiting = React.useMemo(() => inOrder(cluster.sessions), [cluster.sessions]);
  const hasPools = new Set(cluster.nodes.map(node => node.pool)).size > 1;
  const matches = matcherFor(search);
  const rows = waiting.filter(({ name, owner, project, pool, reason }) =>
    matches(() => [name, owner, project, pool, reason])
  );

  return (
    <>
      <div className="aq-Dashboard-bar">
        <Search label="Find a session, user or project" onChange={setSearch} />
      </div>
      <Table
        label="Waiting sessions"
        rows={rows}
        keyOf={session => session.id}
        empty={waiting.length > 0 ? 'No waiting session matches.' : 'Nobody is waiting.'}
        columns={[
          hasPools && { title: 'Pool', cell: session => session.pool },
          { title: 'Place', kind: 'number', cell: placeOf },
          {
            title: 'Session',
            cell: session => (
              <>
                <SessionLink board={board} session={session} />
                <small>
                  {session.owner}, in {session.project}
                </small>
              </>
            )
          },
          {
            title: 'Asks for',
            cell: ({ requested, priority }) => (
              <>
                {requested.summary}
                {priority !== 0 && <small>priority {priority}</small>}
              </>
            )
          },
          { title: 'Why it waits', kind: 'wide', cell: each => <Message text={whyOf(each)} /> },
          {
            title: 'Waited',
            kind: 'number',
            cell: session => formatDuration((now - Date.parse(session.created_at)) / 1000)
          },
          { title: 'Should start', cell: startOf },
          {
            title: 'Actions',
            kind: 'actions',
            cell: session =>
              mayStop(info, session) && (
                <Action
                  board={board}
                  label="Cancel"
                  command={CommandIds.stop}
                  of={session.name}
                  args={{ id: session.id }}
                />
              )
          }
        ]}
      />
      {rows.length > 0 && (
        <p className="aq-Dashboard-note">
          An estimate needs time limits. It holds if all run to theirs, and nobody goes ahead.
        </p>
      )}
    </>
  );
}

/** Those that something other than resources holds back have no place, and come last. */
function inOrder(sessions: readonly Session[]): Session[] {
  const place = (session: Session) => session.position ?? Number.MAX_SAFE_INTEGER;
  return sessions
    .filter(session => session.state === 'queued')
    .sort((a, b) => (a.pool === b.pool ? place(a) - place(b) : a.pool < b.pool ? -1 : 1));
}

function placeOf({ position }: Session): string {
  if (position === null) {
    return 'held';
  }
  return position > PLACES_FOLLOWED ? `${PLACES_FOLLOWED}+` : String(position);
}

function whyOf({ message, reason, wait }: Session): string {
  const holders = wait?.holders.length ? ` It is held by ${wait.holders.join(', ')}.` : '';
  return message ?? (REASONS[reason ?? ''] ?? reason ?? '') + holders;
}

function startOf({ wait, reason, start_at }: Session): string {
  if (reason === 'start-time' && start_at) {
    return `from ${formatTime(start_at)}`;
  }
  return wait?.estimated_start ? `by ${formatTime(wait.estimated_start)}` : 'not known';
}
