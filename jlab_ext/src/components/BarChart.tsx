import type { ChartConfiguration } from 'chart.js';
import * as React from 'react';

import { formatAmount } from './Chart';
import { Figure, Look, Theme } from './chart/Figure';

interface Props {
  title: string;
  names: readonly string[];
  /** Each has a value for each name, or null where that is not known. */
  bars: readonly (Look & { values: (number | null)[] })[];
  unit: string;
}

const AXIS_PIXELS = 36;
const BAR_PIXELS = 16;

/** Amounts side by side, with a row for each name. */
export function BarChart({ title, names, bars, unit }: Props): JSX.Element {
  const configure = (theme: Theme): ChartConfiguration => {
    const ticks = { color: theme.text, font: theme.font };
    const datasets = bars.map(bar => ({
      label: bar.label,
      data: bar.values,
      borderColor: theme.colour(bar),
      borderWidth: 1,
      backgroundColor: theme.colour(bar) + (bar.style === 'area' ? '38' : '')
    }));
    return {
      type: 'bar',
      data: { labels: [...names], datasets },
      options: {
        indexAxis: 'y',
        scales: {
          x: { ticks: { ...ticks, maxTicksLimit: 6, maxRotation: 0 }, grid: { color: theme.grid } },
          y: { ticks, grid: { display: false } }
        }
      }
    };
  };
  const summary = names.map((name, row) => {
    const known = bars.flatMap(({ label, values: { [row]: value } }) =>
      value == null ? [] : `${label.toLowerCase()} ${formatAmount(value, unit)}`
    );
    return `${name}: ${known.join(', ')}.`;
  });
  const height = AXIS_PIXELS + names.length * (bars.length * BAR_PIXELS + 8);
  return <Figure {...{ title, height, configure }} summary={summary.join(' ')} legend={bars} />;
}
