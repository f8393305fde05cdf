import {
  Button,
  downloadIcon,
  launchIcon,
  LabIcon,
  listIcon,
  stopIcon
} from '@jupyterlab/ui-components';
import * as React from 'react';

import { Session } from '../api/client';
import { CommandIds, Context, documentOf } from '../context';
import {
  colourOf,
  describeUsage,
  estimateOf,
  isWarned,
  placeOf,
  statusOf,
  titleOf
} from '../format';
import { hasEnded, lastEndedFirst, mayStop, Store, usageOf, useMeasurements } from '../store';
import { ActionButton } from './ActionButton';
import { Message } from './Message';
import { Origin } from './Origin';
import { RunLink } from './RunLink';

const ENDED_SHOWN = 5;
const WAITING_SHOWN = 10;

export function SessionList(props: {
  context: Context;
  sessions: readonly Session[];
}): JSX.Element {
  const { context, sessions } = props;
  const waiting = sessions
    .filter(session => session.state === 'queued')
    .sort((a, b) => (a.position ?? Infinity) - (b.position ?? Infinity));
  // A sweep must not push what runs, or a notebook that waits, out of sight.
  const shown = waiting.filter(
    (session, place) => place < WAITING_SHOWN || session.kind === 'kernel'
  );
  const active = sessions.filter(session => session.state !== 'queued' && !hasEnded(session));
  const ended = lastEndedFirst(sessions).slice(0, ENDED_SHOWN);
  const rows = (group: Session[]) =>
    group.map(session => <SessionRow key={session.id} context={context} session={session} />);

  return (
    <>
      {waiting.length + active.length === 0 ? (
        <p className="aq-Empty">
          Nothing is running. Launch a notebook, or use <code>aliquot run</code> in a terminal.
        </p>
      ) : (
        <ul className="aq-Sessions" aria-label="Sessions">
          {rows(shown)}
          {shown.length < waiting.length && (
            <li className="aq-Empty">
              {waiting.length - shown.length} more are waiting; see <code>aliquot ps</code>.
            </li>
          )}
          {rows(active)}
        </ul>
      )}
      {ended.length > 0 && (
        <>
          <h3 className="aq-Subheading">Recently ended</h3>
          <ul className="aq-Sessions" aria-label="Recently ended">
            {rows(ended)}
          </ul>
        </>
      )}
    </>
  );
}

function SessionRow({ context, session }: { context: Context; session: Session }): JSX.Element {
  const { info } = context.store.snapshot();
  const title = titleOf(session, info);
  const holdsGrant = session.members.length > 0 && !hasEnded(session);
  const action = (label: string, icon: LabIcon, command: string) => (
    <ActionButton {...{ context, label, icon, command }} id={session.id} name={title} />
  );
  const limits = session.members
    .flatMap(member => Object.entries(member.limits))
    .map(([name, { enforced, detail }]) =>
      enforced ? `${name}: enforced by ${detail}` : `${name}: not enforced; ${detail}`
    );

  return (
    <li
      className={`aq-Session aq-mod-${session.state} ${isWarned(session) && !session.outline ? 'aq-mod-warned' : ''}`}
    >
      <span
        className="aq-Session-swatch"
        style={holdsGrant ? { background: colourOf(session.id) } : undefined}
      />
      <span className="aq-Session-name" title={`${title} (${session.id})`}>
        {title}
      </span>
      <span className="aq-Session-actions">
        {documentOf(context, session) && action('Open', launchIcon, CommandIds.open)}
        {session.has_copy &&
          !session.kernel_id &&
          session.members.length > 0 &&
          action('Fetch outputs', downloadIcon, CommandIds.fetchOutputs)}
        {!session.outline && action('Logs', listIcon, CommandIds.logs)}
        {mayStop(info, session) && action('Stop', stopIcon, CommandIds.stop)}
      </span>
      <span className="aq-Session-detail" title={limits.join('\n')}>
        <span className="aq-Session-state">{statusOf(session)}</span>
        {[
          session.requested.summary,
          session.image?.split('/').pop(),
          session.priority !== 0 && `priority ${session.priority}`,
          session.project !== 'default' && session.project,
          session.preemptible && (session.borrowing ? 'borrowing' : 'preemptible'),
          session.outline && session.idle && 'idle',
          holdsGrant && placeOf(session)
        ]
          .filter(Boolean)
          .map(part => ` · ${part}`)}
      </span>
      <Origin session={session} />
      {session.mlflow && <RunLink context={context} run={session.mlflow} />}
      {holdsGrant && <RealUse store={context.store} session={session} />}
      {session.message && (
        <span className="aq-Session-message" title={session.message}>
          <Message text={session.message} />
        </span>
      )}
      {session.mounts.length > 0 && session.notes.length > 0 && (
        <span className="aq-Session-message" title={session.notes.join('\n')}>
          <Message text={session.notes.join('\n')} />
        </span>
      )}
      {session.idle && !session.outline && (
        <span className="aq-Session-detail">
          <Button
            small
            className="jp-mod-styled jp-mod-accept"
            aria-label={`Keep ${title}`}
            onClick={() => void context.commands.execute(CommandIds.keep, { id: session.id })}
          >
            Keep
          </Button>
        </span>
      )}
      {estimateOf(session.wait) && (
        <span className="aq-Session-detail aq-Session-estimate">{estimateOf(session.wait)}</span>
      )}
    </li>
  );
}

function RealUse({ store, session }: { store: Store; session: Session }): JSX.Element | null {
  const measurements = useMeasurements(store);
  const usage = usageOf(measurements[session.members[0]?.node ?? ''], session.id);
  return usage ? (
    <span className="aq-Session-detail aq-Session-use">{describeUsage(usage)}</span>
  ) : null;
}
