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
import { CommandIds, Context } from '../context';
import {
  colourOf,
  describeUsage,
  estimateOf,
  isWarned,
  limitsOf,
  placeOf,
  statusOf,
  titleOf
} from '../format';
import { hasEnded, hasOutputs, mayEnter, mayStop, Store, usageOf, useTelemetry } from '../store';
import { ActionButton } from './ActionButton';
import { WaysIn } from './CommandButton';
import { Message } from './Message';
import { Origin } from './Origin';
import { RunLink } from './RunLink';

interface Props {
  context: Context;
  session: Session;
  /** A notebook or console of this Jupyter server uses it. */
  hasDocument: boolean;
}

export const SessionRow = React.memo(function SessionRow({ context, session, hasDocument }: Props) {
  const { info } = context.store.snapshot();
  const title = titleOf(session, info);
  const holdsGrant = session.members.length > 0 && !hasEnded(session);
  const action = (label: string, icon: LabIcon, command: string) => (
    <ActionButton {...{ context, label, icon, command }} id={session.id} name={title} />
  );
  const limits = [...new Set(session.members.flatMap(limitsOf))];

  return (
    <li
      className={`aq-Session aq-mod-${session.state} ${isWarned(session) && !session.outline ? 'aq-mod-warned' : ''}`}
    >
      <span
        className="aq-Session-swatch"
        style={holdsGrant ? { background: colourOf(session.id) } : undefined}
      />
      <span className="aq-Session-name" title={`${title} (${session.id})`}>
        {session.outline ? (
          title
        ) : (
          <button
            onClick={() =>
              void context.commands.execute(CommandIds.showSession, { id: session.id })
            }
          >
            {title}
          </button>
        )}
      </span>
      <span className="aq-Session-actions">
        {hasDocument && action('Open', launchIcon, CommandIds.open)}
        {mayEnter(info, session) && (
          <WaysIn commands={context.commands} id={session.id} name={title} />
        )}
        {hasOutputs(session) && action('Fetch outputs', downloadIcon, CommandIds.fetchOutputs)}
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
});

function RealUse({ store, session }: { store: Store; session: Session }): JSX.Element | null {
  const usage = usageOf(useTelemetry(store, session.members[0]?.node ?? ''), session.id);
  return usage ? (
    <span className="aq-Session-detail aq-Session-use">{describeUsage(usage)}</span>
  ) : null;
}
