import * as React from 'react';

import { Cache, Cached } from '../api/cache';
import { Vfolder, Volume } from '../api/vfolders';
import { Message } from '../components/Message';
import { CommandIds } from '../context';
import { formatSize, formatTime, percent } from '../format';
import { formatNumber, sum } from './amounts';
import { ViewProps } from './board';
import { Action, Answer, Gauge } from './controls';
import { Table } from './Table';
import { useAsked } from './updates';

export function Storage({ board, cluster, info }: ViewProps): JSX.Element {
  const { api } = board.store;
  const askForStores = React.useCallback(
    () => Promise.all([api.vfolders.volumes(), board.administration.vfolders()]),
    [api, board]
  );
  const askForCache = React.useCallback(() => api.cache.show(), [api]);
  // The controller announces a change of the caches as one of the vfolders.
  const stores = useAsked(askForStores, cluster.vfolders);
  const cache = useAsked(askForCache, cluster.vfolders, cluster.nodes.length);

  return (
    <>
      <Answer asked={stores}>
        {([volumes, vfolders]) => (
          <>
            <h2>Volumes</h2>
            <Volumes volumes={volumes} vfolders={vfolders} cache={cache.answer} />
            <h2>{info.admin ? "Everyone's vfolders" : 'Vfolders that you can read'}</h2>
            <Vfolders vfolders={vfolders} />
          </>
        )}
      </Answer>
      <div className="aq-Dashboard-bar">
        <h2>Caches</h2>
        <Action board={board} label="Warm a vfolder…" command={CommandIds.warm} />
      </div>
      <Answer asked={cache}>
        {({ tiers, entries }) => (
          <>
            <Tiers tiers={tiers} />
            <h2>Cached data</h2>
            <Entries entries={entries} />
          </>
        )}
      </Answer>
    </>
  );
}

function Room({ size, of }: { size: number; of: number }): JSX.Element {
  return <Gauge part={size} whole={of} text={`${formatSize(size)} of ${formatSize(of)}`} />;
}

function Volumes(props: {
  volumes: Volume[];
  vfolders: Vfolder[];
  cache: Cache | null;
}): JSX.Element {
  const on = (volume: Volume) => props.vfolders.filter(each => each.volume === volume.name);
  const traffic = (volume: Volume) => props.cache?.volumes.find(it => it.volume === volume.name);
  return (
    <Table
      label="Volumes"
      rows={props.volumes}
      keyOf={volume => volume.name}
      empty="There are no volumes."
      columns={[
        { title: 'Volume', cell: each => each.name + (each.default ? ' (default)' : '') },
        { title: 'Store', kind: 'wide', cell: volume => volume.url ?? volume.protocol },
        { title: 'Vfolders', kind: 'number', cell: volume => on(volume).length },
        { title: 'Size', kind: 'number', cell: each => formatSize(sum(on(each), v => v.size)) },
        {
          title: 'Cache hits',
          kind: 'number',
          cell: volume => {
            const rate = traffic(volume)?.hit_rate;
            return rate == null ? '–' : percent(rate);
          }
        },
        {
          title: 'Fetched',
          kind: 'number',
          cell: volume => formatSize(traffic(volume)?.fetched_bytes ?? 0)
        }
      ]}
    />
  );
}

function Vfolders({ vfolders }: { vfolders: Vfolder[] }): JSX.Element {
  return (
    <Table
      label="Vfolders"
      rows={[...vfolders].sort((a, b) => b.size - a.size)}
      keyOf={vfolder => vfolder.id}
      empty="There are none yet. The sidebar makes them."
      columns={[
        { title: 'Vfolder', kind: 'wide', cell: vfolder => vfolder.name },
        { title: 'Owner', cell: vfolder => vfolder.owner },
        { title: 'Volume', cell: vfolder => vfolder.volume ?? 'existing data' },
        { title: 'Files', kind: 'number', cell: vfolder => formatNumber(vfolder.files) },
        { title: 'Sessions', kind: 'number', cell: vfolder => vfolder.mounted_by.length },
        {
          title: 'Size',
          kind: 'number',
          cell: ({ size, quota }) => (quota ? <Room size={size} of={quota} /> : formatSize(size))
        }
      ]}
    />
  );
}

function Tiers({ tiers }: { tiers: Cache['tiers'] }): JSX.Element {
  return (
    <Table
      label="Cache tiers"
      rows={[...tiers].sort((a, b) => b.used - a.used)}
      keyOf={({ node, tier }) => `${node} ${tier}`}
      empty="No node has a cache."
      columns={[
        { title: 'Node', cell: each => each.node },
        { title: 'Tier', cell: each => each.tier },
        {
          title: 'Used',
          kind: 'wide',
          cell: ({ problem, used, capacity }) =>
            problem ? <Message text={problem} /> : <Room size={used} of={capacity} />
        }
      ]}
    />
  );
}

function Entries({ entries }: { entries: Cached[] }): JSX.Element {
  const nameOf = ({ vfolder, path }: Cached) => [vfolder, path].filter(Boolean).join('/');
  const stateOf = ({ state, pinned, used_by }: Cached) =>
    [state, pinned && 'pinned', used_by.length > 0 && 'in use'].filter(Boolean).join(', ');
  return (
    <Table
      label="Cached data"
      rows={entries}
      keyOf={entry => [nameOf(entry), entry.node, entry.used_at].join('\n')}
      empty="Nothing is cached. A node keeps the vfolders that it has had to fetch."
      columns={[
        {
          title: 'Vfolder',
          kind: 'wide',
          cell: entry => (
            <>
              {nameOf(entry)}
              {entry.problem && (
                <small>
                  <Message text={entry.problem} />
                </small>
              )}
            </>
          )
        },
        { title: 'Node', cell: entry => entry.node },
        { title: 'State', cell: stateOf },
        { title: 'Last used', cell: ({ used_at }) => (used_at ? formatTime(used_at) : '–') },
        {
          title: 'Size',
          kind: 'number',
          cell: ({ stored, size }) =>
            stored < size ? <Room size={stored} of={size} /> : formatSize(size)
        }
      ]}
    />
  );
}
