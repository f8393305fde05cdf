import * as React from 'react';

import { formatNumber } from './amounts';

export const ROWS_ON_A_PAGE = 25;

export interface Column<T> {
  title: string;
  cell: (row: T) => React.ReactNode;
  /** A `wide` one takes the room that the others leave. */
  kind?: 'number' | 'wide' | 'actions';
  /** Instead of the title. */
  head?: React.ReactNode;
}

export interface Paging {
  label: string;
  offset: number;
  size: number;
  total: number;
  onTurn: (offset: number) => void;
}

/** One page of a list. A page that the list no longer reaches gives way to the last. */
export function usePage<T>(label: string, items: readonly T[], size: number): [T[], Paging] {
  const [wanted, onTurn] = React.useState(0);
  const offset = Math.min(wanted, lastOffset(items.length, size));
  return [items.slice(offset, offset + size), { label, offset, size, total: items.length, onTurn }];
}

export function lastOffset(total: number, size: number): number {
  return Math.max(0, Math.ceil(total / size) - 1) * size;
}

export function Pager({ label, offset, size, total, onTurn }: Paging): JSX.Element | null {
  const last = lastOffset(total, size);
  const button = (text: string, target: number) => (
    <button
      className="aq-Dashboard-button"
      disabled={target < 0 || target > last}
      onClick={() => onTurn(target)}
    >
      {text}
    </button>
  );
  return total <= size ? null : (
    <nav className="aq-Pager" aria-label={`Pages of ${label}`}>
      <span>
        {formatNumber(offset + 1)}–{formatNumber(Math.min(total, offset + size))} of{' '}
        {formatNumber(total)}
      </span>
      {button('Previous', offset - size)}
      {button('Next', offset + size)}
    </nav>
  );
}

interface Props<T> {
  label: string;
  /** A column that does not apply is false. */
  columns: readonly (Column<T> | false)[];
  rows: readonly T[];
  keyOf: (row: T) => string;
  /** Said instead, if there are no rows. */
  empty: string;
  /** If `rows` are already one page. */
  paging?: Paging;
}

/** Where there is no room for columns, each row becomes a list of titles and values. */
export function Table<T>(props: Props<T>): JSX.Element {
  const columns = props.columns.filter(column => column !== false);
  const [rows, paging] = usePage(props.label, props.rows, ROWS_ON_A_PAGE);
  const classOf = ({ kind }: Column<T>) => kind && `aq-mod-${kind}`;
  if (rows.length === 0) {
    return <p className="aq-Empty">{props.empty}</p>;
  }
  return (
    <>
      <table className="aq-Table" aria-label={props.label}>
        <thead>
          <tr>
            {columns.map(column => (
              <th key={column.title} scope="col" className={classOf(column)}>
                {column.head ?? column.title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(row => (
            <tr key={props.keyOf(row)}>
              {columns.map(column => (
                <td key={column.title} className={classOf(column)} data-title={column.title}>
                  <div>{column.cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <Pager {...(props.paging ?? paging)} />
    </>
  );
}
