import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Api, Session } from '../api/client';
import { Filter } from '../components/Pages';
import { plainText } from '../format';
import { Findings, follow, patternOf, Search, Source } from './output';

const SHOWN_CHARACTERS = 256 * 1024;
const REDRAW_MS = 100;
const TYPING_PAUSE_MS = 250;

export function Logs({ api, session }: { api: Api; session: Session }): JSX.Element {
  const { hosts } = session.requested;
  const [query, setQuery] = React.useState('');
  const [around, setAround] = React.useState(0);
  const [member, setMember] = React.useState(hosts[0] ?? '');
  const [earlier, setEarlier] = React.useState<number | null>(null);
  const attempt = earlier ?? session.attempt;
  const source = React.useMemo(
    () => ({ id: session.id, attempt, member }),
    [session.id, attempt, member]
  );
  const select = (label: string, value: unknown, options: unknown[], set: (to: string) => void) => (
    <label className="aq-Choice">
      {label}
      <HTMLSelect
        value={String(value)}
        options={options.map(String)}
        onChange={event => set(event.target.value)}
      />
    </label>
  );
  const attempts = Array.from({ length: session.attempt }, (_, index) => index + 1);
  const key = `${attempt} ${member}`;

  return (
    <>
      <div className="aq-Log-tools">
        <Filter label="Search the logs" value={query} onChange={setQuery} />
        {query && select('Lines around', around, [0, 3, 10, 30], to => setAround(Number(to)))}
        {hosts.length > 1 && select('Member', member, hosts, setMember)}
        {attempts.length > 1 &&
          select('Attempt', attempt, attempts, to =>
            setEarlier(Number(to) < session.attempt ? Number(to) : null)
          )}
      </div>
      {query ? (
        <Matches key={`${key} ${around} ${query}`} {...{ api, source, query, around }} />
      ) : (
        <Tail key={key} api={api} source={source} />
      )}
    </>
  );
}

function Tail({ api, source }: { api: Api; source: Source }): JSX.Element {
  const [text, setText] = React.useState('');
  React.useEffect(() => {
    let all = '';
    const redraw = soon(() => setText(all));
    return follow(api, source, SHOWN_CHARACTERS, more => {
      all = (all + more).slice(-SHOWN_CHARACTERS);
      redraw();
    });
  }, [api, source]);
  const shown = React.useMemo(() => plainText(text), [text]);

  return (
    <>
      <Scroller content={shown}>{shown || <span className="aq-Empty">No output.</span>}</Scroller>
      {text.length > SHOWN_CHARACTERS / 2 && (
        <p className="aq-Log-footer">
          Up to 256 KiB from the end is shown. A search covers all of it, as does{' '}
          <code>aliquot logs {source.id}</code>.
        </p>
      )}
    </>
  );
}

function Matches(props: { api: Api; source: Source; query: string; around: number }): JSX.Element {
  const { api, source, query, around } = props;
  const pattern = React.useMemo(() => patternOf(query), [query]);
  const [found, setFound] = React.useState<Findings | null>(null);
  React.useEffect(() => {
    const search = new Search(pattern, around);
    const redraw = soon(() => setFound(search.findings()));
    let stop = () => window.clearTimeout(timer);
    const timer = window.setTimeout(() => {
      stop = follow(api, source, null, more => {
        search.add(more);
        redraw();
      });
      redraw();
    }, TYPING_PAUSE_MS);
    return () => stop();
  }, [api, source, pattern, around]);

  return (
    <>
      <Scroller content={found}>
        {found?.lines.map(({ number, text }, index, lines) => (
          <span
            key={number}
            className={`aq-Log-line ${around && (lines[index - 1]?.number ?? number) < number - 1 ? 'aq-mod-apart' : ''}`}
            data-number={number}
          >
            {text.split(pattern).map((part, at) => (at % 2 ? <mark key={at}>{part}</mark> : part))}
            {'\n'}
          </span>
        ))}
      </Scroller>
      <p className="aq-Log-footer" role="status">
        {found ? describe(found) : 'Searching…'}
      </p>
    </>
  );
}

function describe({ count, isCut }: Findings): string {
  const amount = count === 1 ? '1 line matches.' : `${count || 'No'} lines match.`;
  return isCut ? `${amount} Only the last of them are shown.` : amount;
}

/** It stays at the end as `content` changes, unless the reader has scrolled away from there. */
function Scroller(props: { content: unknown; children: React.ReactNode }): JSX.Element {
  const box = React.useRef<HTMLPreElement>(null);
  const isAtEnd = React.useRef(true);
  React.useLayoutEffect(() => {
    if (isAtEnd.current) {
      box.current?.scrollTo({ top: box.current.scrollHeight });
    }
  }, [props.content]);

  return (
    <pre
      ref={box}
      className="aq-Log-text"
      role="region"
      tabIndex={0}
      aria-label="Output"
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < 8;
      }}
    >
      {props.children}
    </pre>
  );
}

/** Calls that come close together become one. */
function soon(work: () => void): () => void {
  let timer: number | undefined;
  return () => {
    timer ??= window.setTimeout(() => {
      timer = undefined;
      work();
    }, REDRAW_MS);
  };
}
