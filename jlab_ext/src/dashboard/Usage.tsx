import * as React from 'react';

import { UsageRow } from '../api/reports';
import { BarChart } from '../components/BarChart';
import { formatNumber } from './amounts';
import { Board, ViewProps } from './board';
import { Answer, Choice } from './controls';
import { Column, Table } from './Table';
import { useAsked, useNow } from './updates';

const MONTHS_OFFERED = 12;
const BARS_SHOWN = 8;

export function Usage({ board, info }: ViewProps): JSX.Element {
  const now = useNow(60);
  const ranges = rangesAt(new Date(now));
  const [range, setRange] = React.useState(Object.keys(ranges)[0] ?? '');
  return (
    <>
      <div className="aq-Dashboard-bar">
        <Choice label="Months" options={ranges} value={range} onChange={setRange} />
        <span className="aq-Dashboard-note">
          {info.admin ? "Everyone's usage" : "Your usage, and your projects'"}. Months are in UTC.
        </span>
      </div>
      <Grouped by="project" {...{ board, range, now }} />
      <Grouped by="user" {...{ board, range, now }} />
    </>
  );
}

/** By their first and last month, as in "2027-01 2027-03". */
function rangesAt(now: Date): Record<string, string> {
  const ago = (count: number) =>
    new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - count));
  const from = (first: number, last: number) =>
    [first, last].map(count => ago(count).toISOString().slice(0, 7)).join(' ');
  const months = Array.from({ length: MONTHS_OFFERED }, (_, count): [string, string] => [
    from(count, count),
    ago(count).toLocaleString(undefined, { month: 'long', year: 'numeric', timeZone: 'UTC' })
  ]);
  return Object.fromEntries([
    ...months,
    [from(MONTHS_OFFERED - 1, 0), `The last ${MONTHS_OFFERED} months`]
  ]);
}

function Grouped(props: {
  board: Board;
  by: 'user' | 'project';
  range: string;
  now: number;
}): JSX.Element {
  const { board, by, range, now } = props;
  const question = React.useCallback(async () => {
    const [since = '', until = ''] = range.split(' ');
    const rows = await board.reports.usage(by, since, until);
    return rows.sort((a, b) => b.gpu_hours - a.gpu_hours);
  }, [board, by, range]);
  const nameOf = (row: UsageRow) => row[by] + (row.simulated ? ' (simulated)' : '');

  return (
    <>
      <h2>By {by}</h2>
      <Answer asked={useAsked(question, now)}>
        {rows => (
          <>
            <Largest by={by} nameOf={nameOf} rows={rows} />
            <Table
              label={`Usage by ${by}`}
              rows={rows}
              keyOf={row => `${nameOf(row)} ${row.currency}`}
              empty="No session ran then."
              columns={[
                { title: by === 'user' ? 'User' : 'Project', kind: 'wide', cell: nameOf },
                figure('Sessions', row => row.sessions),
                figure('GPU-hours', row => row.gpu_hours),
                figure('Measured', row => (row.simulated ? null : row.gpu_hours_measured)),
                figure('Used', row => row.gpu_hours_used),
                figure('CPU-hours', row => row.cpu_hours),
                figure('GiB-hours', row => row.memory_gib_hours),
                rows.some(row => row.energy_kwh !== null) && figure('kWh', row => row.energy_kwh),
                rows.some(row => row.cost !== null) && { title: 'Cost', kind: 'number', cell: cost }
              ]}
            />
          </>
        )}
      </Answer>
    </>
  );
}

function Largest(props: {
  by: string;
  rows: UsageRow[];
  nameOf: (row: UsageRow) => string;
}): JSX.Element | null {
  const rows = props.rows.filter(row => row.gpu_hours > 0).slice(0, BARS_SHOWN);
  const [granted, used] = [rows.map(row => row.gpu_hours), rows.map(row => row.gpu_hours_used)];
  const bars = [
    { label: 'Granted', colour: 0, style: 'area', values: granted } as const,
    { label: 'Used', colour: 1, style: 'line', values: used } as const
  ];
  return rows.length === 0 ? null : (
    <div className="aq-Card">
      <BarChart
        title={`GPU-hours by ${props.by}`}
        unit="GPU-hours"
        names={rows.map(props.nameOf)}
        bars={bars.filter(bar => bar.values.some(value => value !== null))}
      />
    </div>
  );
}

function figure(title: string, read: (row: UsageRow) => number | null): Column<UsageRow> {
  const cell = (row: UsageRow) => {
    const value = read(row);
    return value === null ? '–' : formatNumber(value, value < 1 ? 3 : 1);
  };
  return { title, kind: 'number', cell };
}

function cost({ cost, currency }: UsageRow): string {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return cost === null ? '–' : `${cost.toLocaleString(undefined, digits)} ${currency ?? ''}`;
}
