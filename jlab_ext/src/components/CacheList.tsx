import { Button } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Cache, Cached, Traffic } from '../api/cache';
import { messageOf } from '../api/client';
import { CommandIds, Context } from '../context';
import { formatSize, nameOf, percent } from '../format';
import { useCluster } from '../store';
import { Message, Notice } from './Message';

/** Throughput falls to nothing with no event to say so. */
const SETTLING_MILLISECONDS = 2000;

const STATES: Record<Cached['state'], string> = {
  warming: 'Warming',
  warm: 'Warm',
  partial: 'Partly there',
  lazy: 'Read as needed',
  outdated: 'An older version',
  failed: 'Not warmed'
};

/** The controller announces a change of the caches as one of the vfolders. */
function useCache({ store }: Context): [Cache | null, string | null] {
  const { vfolders, nodes } = useCluster(store);
  const [cache, setCache] = React.useState<Cache | null>(null);
  const [problem, setProblem] = React.useState<string | null>(null);
  const [round, setRound] = React.useState(0);
  const asked = React.useRef({ latest: 0, shown: 0 });

  React.useEffect(() => {
    const number = ++asked.current.latest;
    void store.api.cache.show().then(
      found => {
        if (number > asked.current.shown) {
          asked.current.shown = number;
          setCache(found);
          setProblem(null);
        }
      },
      error => setProblem(messageOf(error))
    );
  }, [store, vfolders, nodes.length, round]);

  React.useEffect(() => {
    if (cache?.volumes.some(each => each.throughput > 0)) {
      const timer = window.setTimeout(() => setRound(n => n + 1), SETTLING_MILLISECONDS);
      return () => window.clearTimeout(timer);
    }
  }, [cache]);
  return [cache, problem];
}

export function CacheList({ context }: { context: Context }): JSX.Element {
  const [cache, problem] = useCache(context);
  const tiers = cache?.tiers.filter(each => each.used > 0 || each.problem) ?? [];
  return (
    <>
      {problem && <Notice kind="error" text={problem} />}
      {!cache && !problem && <p className="aq-Empty">Asking the nodes…</p>}
      {cache?.entries.length === 0 && (
        <p className="aq-Empty">
          A node keeps the vfolders that it has fetched, for the next session.
        </p>
      )}
      <ul className="aq-Sessions" aria-label="Cached data">
        {cache?.entries.map(entry => (
          <CachedRow
            key={[entry.vfolder, entry.path, entry.node, entry.used_at].join('\n')}
            context={context}
            entry={entry}
          />
        ))}
      </ul>
      <Button
        minimal
        small
        className="aq-Link"
        onClick={() => void context.commands.execute(CommandIds.warm)}
      >
        Warm a vfolder…
      </Button>
      <dl className="aq-CacheFigures" aria-label="Cache figures">
        {tiers.map(({ node, tier, used, capacity, problem }) => (
          <div key={`${node} ${tier}`}>
            <dt>
              {node} · {tier}
            </dt>
            <dd>{problem ?? `${formatSize(used)} of ${formatSize(capacity)}`}</dd>
            {!problem && <meter value={used} max={capacity} aria-label={`${node} ${tier} used`} />}
          </div>
        ))}
        {cache?.volumes.map(each => (
          <div key={each.volume}>
            <dt>{each.volume ? `Volume ${each.volume}` : 'Existing data'}</dt>
            <dd>{describeTraffic(each)}</dd>
          </div>
        ))}
      </dl>
    </>
  );
}

function describeTraffic({ hit_rate, fetched_bytes, throughput }: Traffic): string {
  return [
    hit_rate !== null && `${percent(hit_rate)} hits`,
    `${formatSize(fetched_bytes)} from the store`,
    throughput > 0 && `${formatSize(throughput)}/s`
  ]
    .filter(Boolean)
    .join(' · ');
}

function CachedRow({ context, entry }: { context: Context; entry: Cached }): JSX.Element {
  const { info, vfolders } = context.store.snapshot();
  const { vfolder, path, node, state, stored, size } = entry;
  const known = vfolders.find(each => each.full_name === vfolder);
  const name = [known ? nameOf(known, info) : vfolder, path].filter(Boolean).join('/');
  const button = (label: string, command: string) => (
    <Button
      minimal
      small
      aria-label={`${label} ${name} on ${node}`}
      onClick={() => void context.commands.execute(command, { vfolder, path, nodes: [node] })}
    >
      {label}
    </Button>
  );
  const facts = [
    STATES[state],
    size > 0 && (stored < size ? `${formatSize(stored)} of ` : '') + formatSize(size),
    entry.tier,
    entry.pinned && 'pinned',
    entry.used_by.length > 0 && 'in use'
  ];
  const isIdle = !entry.pinned && entry.used_by.length === 0;

  return (
    <li className={`aq-Session aq-Vfolder aq-Cached ${entry.problem ? 'aq-mod-warned' : ''}`}>
      <span className="aq-Session-name" title={`${vfolder}/${path} on ${node}`}>
        {name} on {node}
      </span>
      {entry.may_manage && (
        <span className="aq-Session-actions">
          {entry.pinned && button('Unpin', CommandIds.unpin)}
          {!entry.pinned && state === 'warm' && button('Pin', CommandIds.pin)}
          {isIdle && button(state === 'warming' ? 'Cancel' : 'Evict', CommandIds.evict)}
        </span>
      )}
      <span className="aq-Session-detail">{facts.filter(Boolean).join(' · ')}</span>
      {state === 'warming' && (
        <progress value={size > 0 ? stored : undefined} max={size || 1} aria-label="Fetched" />
      )}
      {entry.problem && (
        <span className="aq-Session-message">
          <Message text={entry.problem} />
        </span>
      )}
    </li>
  );
}
