import * as React from 'react';

import { Node, Preview, Session } from '../api/client';
import { colourOf, formatSize, pairsOf } from '../format';
import { hasEnded, Store, useCluster, useTelemetry } from '../store';
import { GpuBar } from './GpuBar';
import { Notice } from './Message';
import { NodeTags, obstaclesOf } from './NodeTags';
import { Filter, matcherFor, usePages } from './Pages';

const NODES_SHOWN = 4;

interface Props {
  store: Store;
  /** Drawn where the launch form's kernel would go. */
  preview: Preview | null;
}

export function NodeList({ store, preview }: Props): JSX.Element {
  const { nodes, sessions, info } = useCluster(store);
  const [query, setQuery] = React.useState('');
  const matches = matcherFor(query);
  const found = nodes.filter(node => matches(() => wordsOf(node)));
  const [shown, pager] = usePages(found, NODES_SHOWN, 'nodes', query);
  const gangs = sessions.filter(session => session.members.length > 1 && !hasEnded(session));
  return (
    <>
      {(nodes.length > NODES_SHOWN || query) && (
        <>
          <p className="aq-Total">{totalOf(nodes)}</p>
          <Filter label="Filter nodes" value={query} onChange={setQuery} />
        </>
      )}
      {query && found.length === 0 && <p className="aq-Empty">No node matches.</p>}
      {shown.map(node => (
        <NodeRow key={node.name} {...{ store, preview, node, gangs }} user={info?.user} />
      ))}
      {pager}
    </>
  );
}

function NodeRow(props: Props & { node: Node; gangs: Session[]; user?: string }): JSX.Element {
  const { store, preview, node, gangs, user } = props;
  const telemetry = useTelemetry(store, node.name);
  return (
    <div className="aq-Node">
      <div className="aq-Node-header">
        <span className="aq-Node-name" title={pairsOf(node.labels).join('\n')}>
          {node.name}
        </span>
        <NodeTags node={node} />
        <span className="aq-Node-models">{modelsOf(node)}</span>
      </div>
      {node.drained && (
        <p className="aq-Gpu-note">
          It takes no new sessions{node.drain_reason ? `: ${node.drain_reason}` : '.'}
        </p>
      )}
      {node.closed && <p className="aq-Gpu-note">It takes no new sessions. {node.closed}</p>}
      {node.unreachable && <Notice kind="warning" text={node.unreachable} />}
      {node.gpus.map(gpu => (
        <GpuBar
          key={gpu.uuid}
          gpu={gpu}
          user={user}
          telemetry={telemetry}
          proposed={preview?.gpus.find(share => share.uuid === gpu.uuid)?.share}
        />
      ))}
      <Members node={node} gangs={gangs} />
      <div className="aq-Node-free">
        Free: {node.free_cpu} of {node.cpu} CPUs, {formatSize(node.free_memory)}
      </div>
      {(node.foreign_cpu > 0 || node.foreign_memory > 0) && (
        <div className="aq-Node-free">
          Other people’s pods: {node.foreign_cpu} CPUs, {formatSize(node.foreign_memory)}
        </div>
      )}
      {node.notes.map(note => (
        <Notice key={note} kind="info" text={note} />
      ))}
    </div>
  );
}

/** Those of sessions that have several. */
function Members(props: { node: Node; gangs: Session[] }): JSX.Element | null {
  const here = props.gangs
    .map(session => ({ session, members: session.members.filter(m => m.node === props.node.name) }))
    .filter(({ members }) => members.length > 0);
  return here.length === 0 ? null : (
    <ul className="aq-Members" aria-label={`Members on ${props.node.name}`}>
      {here.map(({ session, members }) => (
        <li key={session.id} style={{ borderColor: colourOf(session.id) }}>
          {session.name}: {members.map(member => member.host).join(', ')}
        </li>
      ))}
    </ul>
  );
}

/** What the filter finds a node by. */
function wordsOf(node: Node): unknown[] {
  return [
    [node.name, node.pool, node.cluster],
    obstaclesOf(node),
    pairsOf(node.labels),
    node.gpus.map(gpu => [gpu.model, gpu.holders.map(holder => [holder.name, holder.owner])])
  ];
}

function totalOf(nodes: readonly Node[]): string {
  const isOpen = (node: Node) => obstaclesOf(node).length === 0;
  const usable = nodes.filter(isOpen).flatMap(node => node.gpus.filter(gpu => !gpu.out_of_service));
  const free = usable.reduce((sum, gpu) => sum + Math.round(gpu.free * 1000), 0) / 1000;
  const all = nodes.reduce((sum, node) => sum + node.gpus.length, 0);
  const closed = nodes.length - nodes.filter(isOpen).length;
  return [
    `${nodes.length} nodes`,
    all > 0 && `${free} of ${all} GPUs free`,
    closed > 0 &&
      `${closed} drained${nodes.some(node => node.closed) ? ', closed' : ''} or unreachable`
  ]
    .filter(Boolean)
    .join(' · ');
}

function modelsOf(node: Node): string {
  const counts = new Map<string, number>();
  for (const gpu of node.gpus) {
    const parts = [node.simulated ? '' : gpu.model.replace(/^NVIDIA /, '')];
    const label = [...parts, gpu.memory ? formatSize(gpu.memory) : ''].join(' ').trim();
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  return [...counts].map(([label, count]) => `${count} × ${label}`).join(', ');
}
