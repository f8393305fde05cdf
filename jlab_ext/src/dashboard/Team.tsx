import { CommandRegistry } from '@lumino/commands';
import * as React from 'react';

import { Project, User } from '../api/administration';
import { Info } from '../api/client';
import { matcherFor } from '../components/Pages';
import { formatDuration, formatSize } from '../format';
import { counted, formatNumber } from './amounts';
import { Board, DashboardIds, ViewProps } from './board';
import { Action, Answer, Gauge, Search } from './controls';
import { Column, Table } from './Table';
import { useAsked } from './updates';

const MEMBERS_NAMED = 6;

const HOLDINGS: Column<User | Project>[] = [
  holding('GPUs', 'gpu', formatNumber),
  holding('CPUs', 'cpu', formatNumber),
  holding('Memory', 'memory', formatSize),
  holding('Running', 'running', formatNumber),
  holding('Waiting', 'waiting', formatNumber)
];

export function Team({ board, cluster, info }: ViewProps): JSX.Element {
  const [search, setSearch] = React.useState('');
  const matches = matcherFor(search);
  const question = React.useCallback(
    () => Promise.all([board.administration.users(), board.administration.projects()]),
    [board]
  );
  const asked = useAsked(question, cluster.sessions, useChanges(board.commands));
  return (
    <>
      <div className="aq-Dashboard-bar">
        <Search label="Find a user or project" onChange={setSearch} />
        {info.admin && (
          <>
            <Action board={board} label="Add a user…" command={DashboardIds.addUser} />
            <Action board={board} label="Add a project…" command={DashboardIds.addProject} />
          </>
        )}
      </div>
      <Answer asked={asked}>
        {([users, projects]) => (
          <>
            <h2>{info.admin ? 'Users' : 'You'}</h2>
            <Users
              {...{ board, info }}
              rows={users.filter(it => matches(() => [it.name, Object.keys(it.projects)]))}
            />
            <h2>{info.admin ? 'Projects' : 'Your projects'}</h2>
            <Projects
              {...{ board, info }}
              rows={projects.filter(it => matches(() => [it.name, Object.keys(it.members)]))}
            />
            <p className="aq-Dashboard-note">
              The figures are what each holds now, and of how much where a quota applies.
            </p>
          </>
        )}
      </Answer>
    </>
  );
}

/** Counts the dashboard's commands as they end, since no event tells of users and projects. */
function useChanges(commands: CommandRegistry): number {
  const [count, setCount] = React.useState(0);
  React.useEffect(() => {
    const note = (_: unknown, { id, result }: CommandRegistry.ICommandExecutedArgs) => {
      if (Object.values<string>(DashboardIds).includes(id)) {
        void result.then(() => setCount(before => before + 1));
      }
    };
    commands.commandExecuted.connect(note);
    return () => void commands.commandExecuted.disconnect(note);
  }, [commands]);
  return count;
}

interface Props<T> {
  board: Board;
  info: Info;
  rows: T[];
}

function Users({ board, info, rows }: Props<User>): JSX.Element {
  const facts = (user: User) => [
    user.admin && 'administrator',
    user.disabled && 'disabled',
    user.source === 'hub' && 'from JupyterHub',
    user.unix && `runs as ${user.unix.name}`
  ];
  return (
    <Table
      label="Users"
      rows={rows}
      keyOf={user => user.name}
      empty="No user matches."
      columns={[
        { title: 'User', kind: 'wide', cell: user => <Party party={user} facts={facts(user)} /> },
        { title: 'Projects', kind: 'wide', cell: user => withRoles(user.projects) },
        ...HOLDINGS,
        {
          title: 'Actions',
          kind: 'actions',
          cell: ({ name }) => (
            <>
              {info.admin && (
                <Action board={board} label="Edit" command={DashboardIds.changeUser} of={name} />
              )}
              <Action board={board} label="New key" command={DashboardIds.createKey} of={name} />
            </>
          )
        }
      ]}
    />
  );
}

function Projects({ board, info, rows }: Props<Project>): JSX.Element {
  const facts = ({ pools, images }: Project) => [
    pools && `pools: ${pools.join(', ') || 'none'}`,
    images && `images: ${images.join(', ') || 'none'}`
  ];
  const actions = ({ name, members }: Project) => {
    const action = (label: string, command: string) => (
      <Action {...{ board, label, command }} of={name} />
    );
    return (
      <>
        {info.admin && action('Edit', DashboardIds.changeProject)}
        {(info.admin || members[info.user] === 'admin') &&
          action('Members', DashboardIds.setMember)}
        {info.admin && name !== 'default' && action('Remove', DashboardIds.removeProject)}
      </>
    );
  };
  return (
    <Table
      label="Projects"
      rows={rows}
      keyOf={project => project.name}
      empty="No project matches."
      columns={[
        { title: 'Project', kind: 'wide', cell: it => <Party party={it} facts={facts(it)} /> },
        { title: 'Members', kind: 'wide', cell: project => withRoles(project.members) },
        ...HOLDINGS,
        { title: 'Actions', kind: 'actions', cell: actions }
      ]}
    />
  );
}

function Party(props: { party: User | Project; facts: (string | false | null)[] }): JSX.Element {
  const { time_limit, priority } = props.party.quota;
  const facts = [
    ...props.facts,
    time_limit !== null && `runs of up to ${formatDuration(time_limit)}`,
    priority !== null && `priority up to ${priority}`
  ].filter(Boolean);
  return (
    <>
      <strong>{props.party.name}</strong>
      {facts.length > 0 && <small>{facts.join(' · ')}</small>}
    </>
  );
}

function withRoles(roles: Record<string, string>): string {
  const names = Object.entries(roles).map(([name, role]) =>
    role === 'admin' ? `${name} (administrator)` : name
  );
  const rest = names.splice(MEMBERS_NAMED);
  const more = rest.length > 0 ? ` and ${counted(rest.length, 'other')}` : '';
  return names.join(', ') + more || 'none';
}

function holding(
  title: string,
  name: keyof User['held'],
  format: (amount: number) => string
): Column<User | Project> {
  const cell = ({ held: { [name]: held }, quota: { [name]: limit } }: User | Project) =>
    limit === null ? (
      format(held)
    ) : (
      <Gauge part={held} whole={limit} text={`${format(held)} of ${format(limit)}`} />
    );
  return { title, kind: 'number', cell };
}
