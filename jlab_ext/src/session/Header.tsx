import { Button } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Session } from '../api/client';
import { Message } from '../components/Message';
import { Origin } from '../components/Origin';
import { RunLink } from '../components/RunLink';
import { CommandIds, Context, documentOf } from '../context';
import { estimateOf, formatDuration, formatTime, isWarned, statusOf, titleOf } from '../format';
import { hasEnded, hasOutputs, mayStop } from '../store';
import { mayRunAgain } from './runAgain';

export function Header({ context, session }: { context: Context; session: Session }): JSX.Element {
  const { info } = context.store.snapshot();
  const button = (label: string, command: string) => (
    <Button
      className="aq-Button"
      onClick={() => void context.commands.execute(command, { id: session.id })}
    >
      {label}
    </Button>
  );
  // The rest of a failure's message is the end of the output, which has a view of its own.
  const message = [session.message?.split('\n')[0], estimateOf(session.wait)].filter(Boolean);
  return (
    <div className="aq-SessionHeader">
      <div className="aq-SessionHeader-title">
        <h2>{titleOf(session, info)}</h2>
        <span className={`aq-State aq-mod-${isWarned(session) ? 'queued' : session.state}`}>
          {statusOf(session)}
        </span>
        <span className="aq-SessionHeader-actions">
          {documentOf(context, session) && button('Open notebook', CommandIds.open)}
          {session.idle && !session.outline && button('Keep', CommandIds.keep)}
          {hasOutputs(session) && button('Fetch outputs', CommandIds.fetchOutputs)}
          {mayRunAgain(session) && button('Run again…', CommandIds.runAgain)}
          {mayStop(info, session) && button('Stop', CommandIds.stop)}
        </span>
      </div>
      <p className="aq-SessionHeader-facts">
        {[
          session.requested.summary,
          timesOf(session),
          session.attempt > 1 && `attempt ${session.attempt}`,
          session.id
        ]
          .filter(Boolean)
          .join(' · ')}
      </p>
      {message.length > 0 && (
        <p>
          <Message text={message.join(' ')} />
        </p>
      )}
      <Origin session={session} />
      {session.mlflow && <RunLink context={context} run={session.mlflow} />}
    </div>
  );
}

function timesOf(session: Session): string {
  const { created_at, started_at, ended_at } = session;
  if (!started_at) {
    return `submitted ${formatTime(created_at)}`;
  }
  if (!ended_at || !hasEnded(session)) {
    return `started ${formatTime(started_at)}`;
  }
  const seconds = (Date.parse(ended_at) - Date.parse(started_at)) / 1000;
  return `ran for ${formatDuration(seconds)}, until ${formatTime(ended_at)}`;
}
