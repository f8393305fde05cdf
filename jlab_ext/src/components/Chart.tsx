import type { ChartConfiguration } from 'chart.js';
import * as React from 'react';

import { formatSize } from '../format';
import { Figure, Look, Theme } from './chart/Figure';
import { timeTicks } from './chart/ticks';

export interface Line {
  label: string;
  /** Times in milliseconds, in order. A null value leaves a gap. */
  points: readonly (readonly [number, number | null])[];
  /** By default, the next of the theme's. */
  colour?: Look['colour'];
  /** An `area` suits what is granted, and `dashed` a limit. */
  style?: Look['style'];
}

interface Props {
  title: string;
  lines: readonly Line[];
  /** `bytes`, or what is counted, such as "CPUs". */
  unit: string;
  height?: number;
}

const PIXELS_PER_TICK = 90;
const FAINT = '38';

export function formatAmount(value: number, unit: string): string {
  return unit === 'bytes' ? formatSize(value) : `${Number(value.toFixed(2))} ${unit}`;
}

/** Amounts over time. */
export function Chart({ title, lines, unit, height = 170 }: Props): JSX.Element {
  const configure = React.useCallback(
    (theme: Theme) => overTime(lines, unit, theme) as ChartConfiguration,
    [lines, unit]
  );
  const summary = lines.map(line => summarise(line, unit)).join(' ');
  return <Figure {...{ title, summary, height, configure }} legend={lines.map(lookOf)} />;
}

function lookOf({ label, colour, style }: Line, place: number): Look {
  return { label, colour: colour ?? place, style: style ?? 'line' };
}

function valuesOf(line: Line): number[] {
  return line.points.flatMap(([, value]) => value ?? []);
}

function summarise(line: Line, unit: string): string {
  const values = valuesOf(line);
  const [last, most] = [values.at(-1), Math.max(...values)];
  return last === undefined
    ? `${line.label}: not measured.`
    : `${line.label}: last ${formatAmount(last, unit)}, at most ${formatAmount(most, unit)}.`;
}

function overTime(lines: readonly Line[], unit: string, theme: Theme): ChartConfiguration<'line'> {
  const highest = Math.max(0, ...lines.flatMap(valuesOf));
  // Ticks are round only in the unit that labels them.
  const sizeUnit = highest >= 2 ** 30 ? ([2 ** 30, ' GiB'] as const) : ([2 ** 20, ' MiB'] as const);
  const [scale, suffix] = unit === 'bytes' ? sizeUnit : [1, ''];
  const text = { color: theme.text, font: theme.font };
  const axis = { grid: { color: theme.grid }, border: { color: theme.grid } };

  const datasets = lines.map((line, place) => {
    const look = lookOf(line, place);
    const isKnown = (index: number) => line.points[index]?.[1] != null;
    return {
      label: line.label,
      data: line.points.map(([x, value]) => ({ x, y: value === null ? NaN : value / scale })),
      borderColor: theme.colour(look),
      backgroundColor: theme.colour(look) + (look.style === 'area' ? FAINT : ''),
      borderWidth: look.style === 'line' ? 2 : 1,
      borderDash: look.style === 'dashed' ? [4, 4] : [],
      fill: look.style === 'area',
      order: look.style === 'line' ? 0 : 1,
      // A point between two gaps has no line to show it.
      pointRadius: line.points.map((_, at) => (isKnown(at - 1) || isKnown(at + 1) ? 0 : 2))
    };
  });

  return {
    type: 'line',
    data: { datasets },
    options: {
      interaction: { mode: 'nearest', axis: 'x', intersect: false },
      scales: {
        x: {
          ...axis,
          type: 'linear',
          bounds: 'data',
          afterBuildTicks: axis => {
            axis.ticks = timeTicks(axis.min, axis.max, axis.chart.width / PIXELS_PER_TICK);
          },
          ticks: { ...text, maxRotation: 0, callback: (_, index, ticks) => ticks[index]?.label }
        },
        y: {
          ...axis,
          min: 0,
          suggestedMax: highest > 0 ? (1.05 * highest) / scale : 1,
          ticks: {
            ...text,
            maxTicksLimit: 6,
            callback: value => `${Number(Number(value).toPrecision(6))}${suffix}`
          }
        }
      },
      plugins: {
        tooltip: {
          callbacks: {
            title: ([item]) => new Date(item?.parsed.x ?? 0).toLocaleString(),
            label: ({ dataset, parsed }) =>
              `${dataset.label}: ${formatAmount((parsed.y ?? 0) * scale, unit)}`
          }
        }
      }
    }
  };
}
