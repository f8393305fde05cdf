import type { Chart, ChartConfiguration } from 'chart.js';
import * as React from 'react';

import { Notice } from '../Message';

const COLOURS = 6;

/** A canvas cannot use CSS variables, so it is given their present values. */
export interface Theme {
  text: string;
  grid: string;
  font: { family: string; size: number };
  colour: (look: Look) => string;
}

/** How one series is drawn. */
export interface Look {
  label: string;
  /** One of the theme's series colours, from 0; or grey. */
  colour: number | 'neutral';
  style: 'line' | 'area' | 'dashed';
}

interface Props {
  title: string;
  /** What it shows, for those who cannot see it. */
  summary: string;
  legend: readonly Look[];
  /** In pixels. */
  height: number;
  configure: (theme: Theme) => ChartConfiguration;
}

const variableOf = ({ colour }: Look) =>
  `--aq-chart-${colour === 'neutral' ? colour : colour % COLOURS}`;

/** A caption, a legend and a Chart.js canvas that follows JupyterLab's theme. */
export function Figure({ title, summary, legend, height, configure }: Props): JSX.Element {
  const canvas = React.useRef<HTMLCanvasElement>(null);
  const chart = React.useRef<Chart | null>(null);
  const [library, setLibrary] = React.useState<typeof import('./library') | 'missing' | null>(null);
  const themeName = React.useSyncExternalStore(watchTheme, () => document.body.dataset.jpThemeName);

  React.useEffect(() => {
    import('./library').then(setLibrary, () => setLibrary('missing'));
    return () => {
      chart.current?.destroy();
      chart.current = null;
    };
  }, []);

  React.useEffect(() => {
    if (!library || library === 'missing' || !canvas.current) {
      return;
    }
    const { type, data, ...rest } = configure(readTheme());
    const options = { ...rest.options, animation: false as const, maintainAspectRatio: false };
    if (chart.current) {
      Object.assign(chart.current, { data, options }).update();
    } else {
      chart.current = new library.Chart(canvas.current, { type, data, options });
    }
  }, [library, configure, themeName]);

  return (
    <figure className="aq-Chart">
      <figcaption>
        <span className="aq-Chart-title">{title}</span>
        {legend.map(look => (
          <span key={look.label} className="aq-Chart-key">
            <span
              className={`aq-mod-${look.style}`}
              style={{ color: `var(${variableOf(look)})` }}
            />
            {look.label}
          </span>
        ))}
      </figcaption>
      {library === 'missing' ? (
        <Notice kind="error" text="The chart could not be loaded. Reload the page." />
      ) : (
        <div className="aq-Chart-canvas" style={{ height }}>
          <canvas ref={canvas} role="img" aria-label={`${title}. ${summary}`} />
        </div>
      )}
    </figure>
  );
}

function watchTheme(onChange: () => void): () => void {
  const observer = new MutationObserver(onChange);
  observer.observe(document.body, { attributeFilter: ['data-jp-theme-name'] });
  return () => observer.disconnect();
}

function readTheme(): Theme {
  const style = getComputedStyle(document.body);
  const read = (name: string) => style.getPropertyValue(name).trim();
  return {
    text: read('--jp-ui-font-color2'),
    grid: read('--aq-chart-grid'),
    font: { family: read('--jp-ui-font-family'), size: 11 },
    colour: look => read(variableOf(look))
  };
}
