import * as React from 'react';

import { formatSize } from '../format';
import { ClusterState, hasEnded } from '../store';
import { capacityOf, formatNumber, sum } from './amounts';
import { Gauge } from './controls';

/** The whole cluster in a few figures. */
export function Summary({ cluster }: { cluster: ClusterState }): JSX.Element {
  const { nodes, sessions } = cluster;
  const capacity = capacityOf(nodes);
  const holders = nodes.flatMap(node => node.gpus).flatMap(gpu => gpu.holders);
  const waiting = sessions.filter(session => session.state === 'queued').length;
  const running = sessions.filter(session => !hasEnded(session)).length - waiting;
  const nodeFacts = Object.entries({
    simulated: nodes.filter(node => node.simulated).length,
    drained: nodes.filter(node => node.drained).length,
    closed: nodes.filter(node => node.closed).length,
    unreachable: nodes.filter(node => node.unreachable).length
  }).flatMap(([word, count]) => (count ? `${count} ${word}` : []));

  const part = (taken: number, whole: number, format: (value: number) => string) => (
    <Gauge part={taken} whole={whole} text={`${format(taken)} of ${format(whole)}`} />
  );
  const cpu = capacity.cpu - sum(nodes, node => node.free_cpu);
  const memory = capacity.memory - sum(nodes, node => node.free_memory);
  const gpu = sum(holders, holder => holder.share);
  return (
    <dl className="aq-Summary" aria-label="The cluster now">
      <Tile title="GPUs granted">{part(gpu, capacity.gpu, formatNumber)}</Tile>
      <Tile title="CPUs reserved">{part(cpu, capacity.cpu, formatNumber)}</Tile>
      <Tile title="Memory reserved">{part(memory, capacity.memory, formatSize)}</Tile>
      <Tile title="Sessions">
        {formatNumber(running)} running <small>{formatNumber(waiting)} waiting</small>
      </Tile>
      <Tile title="Nodes">
        {nodes.length} <small>{nodeFacts.join(', ')}</small>
      </Tile>
    </dl>
  );
}

function Tile(props: { title: string; children: React.ReactNode }): JSX.Element {
  return (
    <div>
      <dt>{props.title}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}
