import { Button } from '@jupyterlab/ui-components';
import * as React from 'react';

import { messageOf, MlflowServer } from '../api/client';
import { CommandIds, Context } from '../context';
import { hasEnded, useCluster } from '../store';
import { Notice } from './Message';

const POLL_MILLISECONDS = 1000;

/** The tracking server of each of the user's projects. */
export function MlflowServers({ context }: { context: Context }): JSX.Element {
  const { info, sessions } = useCluster(context.store);
  const services = (project: string) =>
    sessions
      .filter(each => each.kind === 'service' && each.project === project)
      .map(each => each.id + each.state)
      .join();
  return (
    <ul className="aq-Servers" aria-label="MLflow servers">
      {Object.keys(info?.projects ?? {}).map(project => (
        <Server key={project} context={context} project={project} version={services(project)} />
      ))}
    </ul>
  );
}

/** It is asked for again when `version` changes, and while it is coming up. */
function Server(props: { context: Context; project: string; version: string }): JSX.Element {
  const { context, project, version } = props;
  const [server, setServer] = React.useState<MlflowServer | null>(null);
  const [problem, setProblem] = React.useState<string | null>(null);
  const [actions, setActions] = React.useState(0);

  React.useEffect(() => {
    let [isCurrent, timer] = [true, 0];
    const ask = () =>
      void context.store.api.mlflowServer(project).then(
        found => {
          if (isCurrent) {
            setServer(found);
            setProblem(null);
            if (found.session?.state === 'running' && !found.ready) {
              timer = window.setTimeout(ask, POLL_MILLISECONDS);
            }
          }
        },
        error => isCurrent && setProblem(messageOf(error))
      );
    ask();
    return () => {
      isCurrent = false;
      window.clearTimeout(timer);
    };
  }, [context, project, version, actions]);

  const button = (label: string, command: string) => (
    <Button
      small
      className="jp-mod-styled jp-mod-accept"
      aria-label={`${label} MLflow for ${project}`}
      onClick={() =>
        void context.commands.execute(command, { project }).then(() => setActions(n => n + 1))
      }
    >
      {label}
    </Button>
  );
  const canStart = server && !server.uri && (!server.session || hasEnded(server.session));
  return (
    <li className="aq-Server">
      <span title={server?.uri ?? undefined}>
        <strong>{project}</strong> · {server ? describe(server) : 'asking…'}
      </span>
      {canStart && button('Start', CommandIds.startMlflow)}
      {(server?.uri || server?.ready) && button('Open', CommandIds.openMlflow)}
      {problem && <Notice kind="error" text={problem} />}
      {server?.session?.state === 'failed' && server.session.message && (
        <Notice kind="warning" text={server.session.message} />
      )}
    </li>
  );
}

function describe({ uri, session, ready }: MlflowServer): string {
  if (!session) {
    return uri?.replace(/^https?:\/\//, '') ?? 'no server';
  }
  if (session.state === 'running') {
    return ready ? 'running' : 'starting…';
  }
  return { cancelled: 'stopped', starting: 'starting…' }[session.state as string] ?? session.state;
}
