import * as React from 'react';

import { Session } from '../api/client';
import { Message } from '../components/Message';
import { formatDuration, formatTime, pairsOf } from '../format';
import { Facts } from './Facts';

export function Specification({ session }: { session: Session }): JSX.Element {
  const { requested, array } = session;
  const code = (text: string | null) => text && <code>{text}</code>;
  const pairs = (record: Record<string, string>) => pairsOf(record).map(code);
  return (
    <Facts
      facts={[
        ['Command', [code(session.command.map(quoted).join(' '))]],
        ['Kind', [session.kind]],
        ['Size', [requested.summary, requested.share_devices && 'Members may share a GPU.']],
        ['Nodes with', pairs(requested.selector)],
        ['Image', [code(session.image)]],
        ['Environment', [code(session.environment)]],
        ['Folder', [code(session.workdir), session.has_copy && 'Its members work in copies.']],
        [
          'Mounts',
          session.mounts.map(({ vfolder, path, read_only }) =>
            code(vfolder + (path && `/${path}`) + (read_only ? ':ro' : ''))
          )
        ],
        ['Variables', pairs(session.env)],
        ['Secrets', session.secrets.map(code)],
        ['Labels', pairs(session.labels)],
        ['Owner', [session.owner]],
        ['Project', [session.project]],
        ['Pool', [session.pool]],
        ['Priority', [`${session.priority}${session.preemptible ? ', preemptible' : ''}`]],
        ['Time limit', [session.time_limit ? formatDuration(session.time_limit) : 'None']],
        ['Retries', [session.retries]],
        ['After', session.after.map(code)],
        ['Not before', [session.start_at && formatTime(session.start_at)]],
        ['Array', [array && `Index ${array.index} of ${array.id}`]],
        ['Notes', session.notes.map(note => <Message text={note} />)]
      ]}
    />
  );
}

/** As a shell would need it, so that the command can be copied. */
function quoted(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
