/** The small parts that the views share. */

import * as React from 'react';

import { Notice } from '../components/Message';
import { CommandIds } from '../context';
import { Board } from './board';
import { Asked } from './updates';

export const PERIODS = {
  '10m': 'The last 10 minutes',
  '1h': 'The last hour',
  '6h': 'The last 6 hours',
  '1d': 'The last day',
  '7d': 'The last week',
  '30d': 'The last 30 days',
  '90d': 'The last 90 days'
};

export type Period = keyof typeof PERIODS;

/** How often a view of a period moves on, in seconds. */
export function paceOf(period: Period): number {
  return period === '10m' || period === '1h' ? 10 : 120;
}

export function Choice<T extends string>(props: {
  label: string;
  options: Record<T, string>;
  value: T;
  onChange: (value: T) => void;
}): JSX.Element {
  return (
    <select
      aria-label={props.label}
      value={props.value}
      onChange={event => props.onChange(event.target.value as T)}
    >
      {Object.entries<string>(props.options).map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </select>
  );
}

export function Search(props: { label: string; onChange: (text: string) => void }): JSX.Element {
  return (
    <input
      type="search"
      aria-label={props.label}
      placeholder={props.label}
      maxLength={255}
      spellCheck={false}
      onChange={event => props.onChange(event.target.value.trim())}
    />
  );
}

/** A button for a command. One in a row is `of` that row's subject. */
export function Action(props: {
  board: Board;
  label: string;
  command: string;
  of?: string;
  args?: Record<string, string>;
}): JSX.Element {
  const { board, label, command, of } = props;
  const args = props.args ?? (of ? { name: of } : {});
  return (
    <button
      className={of ? 'aq-Dashboard-link' : 'aq-Dashboard-button'}
      aria-label={of && `${label} ${of}`}
      onClick={() => void board.commands.execute(command, args)}
    >
      {label}
    </button>
  );
}

export function SessionLink(props: {
  board: Board;
  session: { id: string; name: string };
}): JSX.Element {
  const { id, name } = props.session;
  return (
    <button
      className="aq-Dashboard-link aq-mod-name"
      title={`${name} (${id})`}
      onClick={() => void props.board.commands.execute(CommandIds.showSession, { id })}
    >
      {name}
    </button>
  );
}

/** How much of a whole is taken, in words and as a bar. */
export function Gauge(props: { part: number; whole: number; text: string }): JSX.Element {
  const filled = props.whole > 0 ? Math.min(1, props.part / props.whole) : 0;
  return (
    <span className="aq-Gauge">
      <span>{props.text}</span>
      <span className="aq-Gauge-bar">
        <span style={{ width: `${filled * 100}%` }} />
      </span>
    </span>
  );
}

/** What was asked for once it has come, and meanwhile why it has not. */
export function Answer<T>(props: {
  asked: Asked<T>;
  children: (answer: T) => React.ReactNode;
}): JSX.Element {
  const { answer, problem } = props.asked;
  return (
    <>
      {problem && <Notice kind="error" text={problem} />}
      {!problem && answer === null && <p className="aq-Empty">Asking the controller…</p>}
      {answer !== null && props.children(answer)}
    </>
  );
}
