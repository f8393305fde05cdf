import { Button, caretLeftIcon, caretRightIcon, LabIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

/**
 * One page of a list, and the buttons that turn it, if it has several. So what is drawn does not
 * grow with the cluster. Another `query` begins at the first page again.
 */
export function usePages<T>(
  items: readonly T[],
  size: number,
  noun: string,
  query = ''
): [T[], JSX.Element | null] {
  const [chosen, setChosen] = React.useState({ page: 0, query });
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = chosen.query === query ? Math.min(chosen.page, last) : 0;
  const shown = items.slice(page * size, (page + 1) * size);
  const turn = (label: string, icon: LabIcon, to: number) => (
    <Button
      minimal
      small
      title={label}
      aria-label={`${label} of ${noun}`}
      disabled={to < 0 || to > last}
      onClick={() => setChosen({ page: to, query })}
    >
      <icon.react tag="span" />
    </Button>
  );
  const pager = (
    <div className="aq-Pages">
      <span>
        {page * size + 1}–{page * size + shown.length} of {items.length} {noun}
      </span>
      {turn('Previous page', caretLeftIcon, page - 1)}
      {turn('Next page', caretRightIcon, page + 1)}
    </div>
  );
  return [shown, last > 0 ? pager : null];
}

export function Filter(props: {
  label: string;
  value: string;
  onChange: (value: string) => void;
}): JSX.Element {
  return (
    <input
      type="search"
      className="aq-Filter"
      aria-label={props.label}
      placeholder={props.label}
      spellCheck={false}
      value={props.value}
      onChange={event => props.onChange(event.target.value)}
    />
  );
}

/** Whether each word of the query is somewhere in an item's texts, which may be nested. */
export function matcherFor(query: string): (texts: () => unknown[]) => boolean {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return texts => {
    const text = words.length > 0 ? texts().flat(Infinity).filter(Boolean).join('\n') : '';
    return words.every(word => text.toLowerCase().includes(word));
  };
}
