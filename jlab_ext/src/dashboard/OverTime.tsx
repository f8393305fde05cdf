import * as React from 'react';

import { Amounts, ClusterSeries } from '../api/reports';
import { Chart, Line } from '../components/Chart';
import { formatDuration } from '../format';
import { capacityOf } from './amounts';
import { ViewProps } from './board';
import { Answer, Choice, paceOf, Period, PERIODS } from './controls';
import { useAsked, useNow } from './updates';

const CHARTS: { figure: keyof Amounts; title: string; unit: string }[] = [
  { figure: 'gpu', title: 'GPUs', unit: 'GPUs' },
  { figure: 'gpu_memory', title: 'GPU memory', unit: 'bytes' },
  { figure: 'cpu', title: 'CPUs', unit: 'CPUs' },
  { figure: 'memory', title: 'Memory', unit: 'bytes' }
];

export function OverTime({ board, cluster, info }: ViewProps): JSX.Element {
  const [period, setPeriod] = React.useState<Period>('1h');
  const [withCapacity, setWithCapacity] = React.useState(false);
  const question = React.useCallback(() => board.reports.clusterSeries(period), [board, period]);
  const asked = useAsked(question, useNow(paceOf(period)), info);
  const capacity = capacityOf(cluster.nodes);
  const hasSimulatedGpus = cluster.nodes.some(node => node.simulated && node.gpus.length > 0);

  return (
    <>
      <div className="aq-Dashboard-bar">
        <Choice label="Period" options={PERIODS} value={period} onChange={setPeriod} />
        <label>
          <input type="checkbox" onChange={event => setWithCapacity(event.target.checked)} />
          Show capacity
        </label>
      </div>
      <Answer asked={asked}>
        {series => (
          <>
            <div className="aq-Dashboard-grid aq-mod-pairs">
              {CHARTS.map(chart => (
                <Resource
                  key={chart.figure}
                  {...chart}
                  series={series}
                  capacity={withCapacity ? capacity[chart.figure] : null}
                />
              ))}
            </div>
            <p className="aq-Dashboard-note">
              Each point is the mean over {formatDuration(series.step)}. Use has gaps where nothing
              was measured.{hasSimulatedGpus && ' Simulated GPUs are granted, and never measured.'}
            </p>
          </>
        )}
      </Answer>
    </>
  );
}

const Resource = React.memo(function Resource(
  props: (typeof CHARTS)[number] & { series: ClusterSeries; capacity: number | null }
): JSX.Element {
  const { figure, title, unit, series, capacity } = props;
  const along = (read: (point: ClusterSeries['points'][number]) => number | null) =>
    series.points.map(point => [Date.parse(point.time), read(point)] as const);
  const used = along(point => point.used[figure]);
  const isMeasured = used.some(([, value]) => value !== null);
  const lines: Line[] = [
    { label: 'Granted', style: 'area', points: along(point => point.granted[figure]) },
    { label: isMeasured ? 'Used' : 'Used (not measured)', points: used }
  ];
  if (capacity !== null) {
    const points = along(() => capacity);
    lines.push({ label: 'Capacity now', colour: 'neutral', style: 'dashed', points });
  }
  return (
    <div className="aq-Card">
      <Chart {...{ title, unit, lines }} />
    </div>
  );
});
