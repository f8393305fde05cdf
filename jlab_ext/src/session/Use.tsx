import { Button, HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Session } from '../api/client';
import { Amounts, MemberSeries, ReportApi } from '../api/reports';
import { Chart, formatAmount, Line } from '../components/Chart';
import { Message, Notice } from '../components/Message';
import { CommandIds, Context } from '../context';
import { useAsked } from '../dashboard/updates';
import { hasEnded, useTelemetry } from '../store';
import { mayRunAgain } from './runAgain';

const CHARTS: { figure: keyof Amounts; title: string; unit: string }[] = [
  { figure: 'gpu', title: 'GPU', unit: 'GPUs' },
  { figure: 'gpu_memory', title: 'GPU memory', unit: 'bytes' },
  { figure: 'cpu', title: 'CPU', unit: 'CPUs' },
  { figure: 'memory', title: 'Memory', unit: 'bytes' }
];
/** More lines than colours could not be told apart. */
const MEMBERS_DRAWN = 5;
const ASKING_EVERY_MS = 5000;

interface Props {
  context: Context;
  session: Session;
}

/** What it has used of what it held, and what to ask for next time. */
export function Use({ context, session }: Props): JSX.Element | null {
  const { id, state, attempt } = session;
  const [first, setFirst] = React.useState(0);
  const question = React.useCallback(
    () => new ReportApi(context.services.serverSettings).sessionSeries(id),
    [context, id]
  );
  // The series grows only with a measurement, so nothing is asked while it waits or once it ends.
  const measured = useTelemetry(context.store, session.members[0]?.node ?? '')?.time;
  const round =
    measured && !hasEnded(session) && Math.floor(Date.parse(measured) / ASKING_EVERY_MS);
  const { answer, problem } = useAsked(question, state, attempt, round);
  const members = React.useMemo(
    () => answer?.members.slice(first, first + MEMBERS_DRAWN) ?? [],
    [answer, first]
  );
  if (session.members.length === 0) {
    return null;
  }

  const charts = CHARTS.filter(({ figure }) => members.some(each => each.peak[figure] !== null));
  const isSimulated = members.some(each => each.simulated && each.held.gpu);
  const again = () =>
    void context.commands.execute(CommandIds.runAgain, { id, size: answer?.advice?.options });
  return (
    <section aria-label="Use">
      {answer?.advice && (
        <div className="aq-Advice" role="note">
          <p>
            <Message text={answer.advice.message} />
          </p>
          {mayRunAgain(session) && (
            <Button className="aq-Button" onClick={again}>
              Run again with that…
            </Button>
          )}
        </div>
      )}
      <h3>Use</h3>
      {problem && <Notice kind="error" text={problem} />}
      {session.members.length > MEMBERS_DRAWN && (
        <label className="aq-Choice">
          Members
          <HTMLSelect
            value={first}
            options={groupsOf(session.requested.hosts)}
            onChange={event => setFirst(Number(event.target.value))}
          />
        </label>
      )}
      {charts.length === 0 && !problem && (
        <p className="aq-Empty">
          {answer && hasEnded(session) ? 'It has no measurements.' : 'Waiting for measurements…'}
        </p>
      )}
      <div className="aq-UseCharts">
        {charts.map(chart => (
          <Resource key={chart.figure} {...chart} members={members} />
        ))}
      </div>
      {isSimulated && charts.length > 0 && (
        <p className="aq-UseCharts-note">Its GPUs are simulated, so their use is not measured.</p>
      )}
    </section>
  );
}

const Resource = React.memo(function Resource(
  props: (typeof CHARTS)[number] & { members: MemberSeries[] }
): JSX.Element {
  const { figure, title, unit, members } = props;
  const along = (member: MemberSeries, read: (point: Amounts) => number | null) =>
    member.points.map(point => [Date.parse(point.time), read(point)] as const);
  const lines: Line[] = members.map(member => ({
    label: members.length > 1 ? member.host : 'Used',
    points: along(member, point => point[figure])
  }));
  // Members of different roles may hold different amounts.
  for (const held of new Set(members.flatMap(member => member.held[figure] || []))) {
    const points = members
      .filter(member => member.held[figure] === held)
      .map(member => along(member, () => held))
      .reduce((longest, each) => (each.length > longest.length ? each : longest));
    const label = `Granted, ${formatAmount(held, unit)}`;
    lines.push({ label, points, colour: 'neutral', style: 'dashed' });
  }
  const peak = Math.max(...members.map(member => member.peak[figure] ?? 0));
  return (
    <div>
      <Chart {...{ title, unit, lines }} height={140} />
      <p className="aq-UseCharts-note">At its peak: {formatAmount(peak, unit)}</p>
    </div>
  );
});

function groupsOf(hosts: string[]): { value: string; label: string }[] {
  return Array.from({ length: Math.ceil(hosts.length / MEMBERS_DRAWN) }, (_, index) => {
    const group = hosts.slice(index * MEMBERS_DRAWN, (index + 1) * MEMBERS_DRAWN);
    const label = [...new Set([group[0], group.at(-1)])].join(' to ');
    return { value: String(index * MEMBERS_DRAWN), label };
  });
}
