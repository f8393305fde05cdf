import * as React from 'react';

import { TimelineRow } from '../api/reports';
import { Tick, timeTicks } from '../components/chart/ticks';
import { formatDuration, formatTime } from '../format';
import { counted, sum } from './amounts';
import { ViewProps } from './board';
import { Answer, Choice, paceOf, Period, PERIODS, Search, SessionLink } from './controls';
import { lastOffset, ROWS_ON_A_PAGE, Table } from './Table';
import { useAsked, useNow } from './updates';

const MOST_TICKS = 5;
const KEYS = ['waiting', 'running', 'succeeded', 'failed', 'cancelled'];

interface Axis {
  since: number;
  until: number;
  ticks: Tick[];
}

export function Timeline({ board, cluster }: ViewProps): JSX.Element {
  const [{ period, search, offset }, setWanted] = React.useState({
    period: '1h' as Period,
    search: '',
    offset: 0
  });
  const question = React.useCallback(async () => {
    const page = (from: number) => board.reports.timeline(period, search, from, ROWS_ON_A_PAGE);
    const found = await page(offset);
    // Sessions leave the period as time passes, and may take the page with them.
    const last = lastOffset(found.total, ROWS_ON_A_PAGE);
    return offset > last ? { ...(await page(last)), offset: last } : { ...found, offset };
  }, [board, period, search, offset]);
  const asked = useAsked(question, useNow(paceOf(period)), cluster.sessions);

  return (
    <>
      <div className="aq-Dashboard-bar">
        <Search
          label="Find a session, user or project"
          onChange={search => setWanted({ period, search, offset: 0 })}
        />
        <Choice
          label="Period"
          options={PERIODS}
          value={period}
          onChange={period => setWanted({ period, search, offset: 0 })}
        />
        <span className="aq-Timeline-keys">
          {KEYS.map(key => (
            <span key={key}>
              <span className={`aq-Span aq-mod-${key}`} /> {key}
            </span>
          ))}
        </span>
      </div>
      <Answer asked={asked}>
        {timeline => {
          const [since, until] = [Date.parse(timeline.since), Date.parse(timeline.until)];
          const axis = { since, until, ticks: timeTicks(since, until, MOST_TICKS) };
          return (
            <Table
              label="Timeline of sessions"
              rows={timeline.sessions}
              keyOf={row => row.id}
              empty={search ? 'No session matches.' : 'No session has run in this period.'}
              paging={{
                label: 'the timeline',
                offset: timeline.offset,
                size: ROWS_ON_A_PAGE,
                total: timeline.total,
                onTurn: offset => setWanted({ period, search, offset })
              }}
              columns={[
                { title: 'Session', cell: row => <SessionLink board={board} session={row} /> },
                { title: 'Owner', cell: row => row.owner },
                { title: 'GPUs', kind: 'number', cell: row => row.spans.at(-1)?.gpu },
                { title: 'State', cell: row => <span title={row.reason ?? ''}>{row.state}</span> },
                { title: 'Ran for', kind: 'number', cell: row => heldFor(row, until) },
                {
                  title: 'When',
                  kind: 'wide',
                  head: <Ruler axis={axis} />,
                  cell: row => <Track row={row} axis={axis} />
                }
              ]}
            />
          );
        }}
      </Answer>
    </>
  );
}

function heldFor({ spans }: TimelineRow, now: number): string {
  const held = sum(spans, ({ start, end }) => (end ? Date.parse(end) : now) - Date.parse(start));
  return formatDuration(held / 1000);
}

function percentAlong({ since, until }: Axis, time: number): number {
  return 100 * Math.min(1, Math.max(0, (time - since) / (until - since)));
}

function Ruler({ axis }: { axis: Axis }): JSX.Element {
  // A label at either end would stick out.
  const ticks = axis.ticks.filter(({ value }) => Math.abs(percentAlong(axis, value) - 50) < 44);
  return (
    <div className="aq-Track aq-mod-ruler">
      {ticks.map(({ value, label }) => (
        <span key={value} style={{ left: `${percentAlong(axis, value)}%` }}>
          {label}
        </span>
      ))}
    </div>
  );
}

function Track({ row, axis }: { row: TimelineRow; axis: Axis }): JSX.Element {
  const parts = partsOf(row).filter(({ end }) => !end || Date.parse(end) > axis.since);
  return (
    <div className="aq-Track" role="img" aria-label={parts.map(part => part.text).join('. ')}>
      {axis.ticks.map(({ value }) => (
        <span
          key={value}
          className="aq-Track-tick"
          style={{ left: `${percentAlong(axis, value)}%` }}
        />
      ))}
      {parts.map(({ kind, start, end, text }, place) => {
        const from = percentAlong(axis, Date.parse(start));
        const to = end ? percentAlong(axis, Date.parse(end)) : 100;
        const style = { right: `${100 - to}%`, width: `${to - from}%` };
        return <span key={place} className={`aq-Span aq-mod-${kind}`} style={style} title={text} />;
      })}
    </div>
  );
}

/** Each attempt, and each wait before one. */
function partsOf(row: TimelineRow) {
  const part = (kind: string, what: string, start: string, end: string | null) => {
    const text = `${what} from ${formatTime(start)}${end ? ` to ${formatTime(end)}` : ''}`;
    return { kind, start, end, text };
  };
  const parts = row.spans.flatMap(({ start, end, gpu, nodes }, place) => {
    const isLast = place === row.spans.length - 1 && row.state !== 'queued';
    const kind = end === null ? 'running' : isLast ? row.state : 'cancelled';
    return [
      part('waiting', 'Waited', row.spans[place - 1]?.end ?? row.created_at, start),
      part(kind, `Held ${counted(gpu, 'GPU')} on ${nodes.join(', ')}`, start, end)
    ];
  });
  const lastEnd = row.spans.at(-1)?.end;
  return row.state === 'queued' && lastEnd
    ? [...parts, part('waiting', 'Waits', lastEnd, null)]
    : parts;
}
