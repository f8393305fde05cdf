import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Api, Session } from '../api/client';
import { plainText, statusOf } from '../format';
import { Store, useCluster } from '../store';
import { Message } from './Message';
import { Origin } from './Origin';

const SHOWN_CHARACTERS = 256 * 1024;
const HEADER_BYTES = 9;
const REDRAW_MS = 100;

export function LogView({ store, id }: { store: Store; id: string }): JSX.Element {
  const listed = useCluster(store).sessions.find(each => each.id === id);
  const [fetched, setFetched] = React.useState<Session>();
  const isListed = listed !== undefined;
  React.useEffect(() => {
    // The store has only the last few that ended.
    if (!isListed) {
      store.api.session(id).then(setFetched, () => undefined);
    }
  }, [store, id, isListed]);
  const session = listed ?? fetched;
  const [member, setMember] = React.useState('');
  const hosts = session?.requested.hosts ?? [];
  return (
    <>
      <p className="aq-Log-header">
        {session && <strong>{statusOf(session)}. </strong>}
        <Message text={session?.message?.split('\n')[0] ?? ''} /> Up to 256 KiB is shown here;{' '}
        <code>aliquot logs {id}</code> prints all of it.
        {session && <Origin session={session} />}
      </p>
      {hosts.length > 1 && (
        <label className="aq-Log-header aq-Log-member">
          Member
          <HTMLSelect options={hosts} onChange={event => setMember(event.target.value)} />
        </label>
      )}
      <Output key={`${session?.attempt} ${member}`} api={store.api} id={id} member={member} />
    </>
  );
}

function Output({ api, id, member }: { api: Api; id: string; member: string }): JSX.Element {
  const [text, setText] = React.useState('');
  const box = React.useRef<HTMLPreElement>(null);
  const isAtEnd = React.useRef(true);

  React.useEffect(() => follow(api, id, member, setText), [api, id, member]);
  React.useLayoutEffect(() => {
    if (isAtEnd.current) {
      box.current?.scrollTo({ top: box.current.scrollHeight });
    }
  }, [text]);

  return (
    <pre
      ref={box}
      className="aq-Log-text"
      tabIndex={0}
      aria-label="Output"
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < 8;
      }}
    >
      {plainText(text) || <span className="aq-Empty">No output.</span>}
    </pre>
  );
}

/** Report the end of a session's output as it grows. Returns the way to stop. */
function follow(api: Api, id: string, member: string, report: (text: string) => void): () => void {
  const decoders = new Map<number, TextDecoder>();
  let position: Record<string, string> = { tail: String(SHOWN_CHARACTERS) };
  let [text, isDone] = ['', false];
  let socket: WebSocket;
  let redraw: number | undefined;

  const receive = (data: ArrayBuffer) => {
    const header = new DataView(data);
    const decoder = decoders.get(header.getUint8(0)) ?? new TextDecoder();
    decoders.set(header.getUint8(0), decoder);
    position = { after: header.getBigUint64(1).toString() };
    text += decoder.decode(data.slice(HEADER_BYTES), { stream: true });
    text = text.slice(-SHOWN_CHARACTERS);
    redraw ??= window.setTimeout(() => {
      redraw = undefined;
      report(text);
    }, REDRAW_MS);
  };
  const connect = () => {
    if (isDone) {
      return;
    }
    socket = api.openSocket(`sessions/${id}/output`, {
      ...position,
      ...(member && { member }),
      follow: 'true'
    });
    socket.onclose = () => window.setTimeout(connect, 2000);
    socket.onmessage = ({ data }) => {
      if (data instanceof ArrayBuffer) {
        receive(data);
      } else {
        isDone = true;
      }
    };
  };

  connect();
  return () => {
    isDone = true;
    socket.close();
  };
}
