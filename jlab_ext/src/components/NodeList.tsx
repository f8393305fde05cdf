import * as React from 'react';

import { Node, Preview, Session } from '../api/client';
import { colourOf, formatSize } from '../format';
import { hasEnded, Store, useMeasurements } from '../store';
import { GpuBar } from './GpuBar';
import { Notice } from './Message';

interface Props {
  store: Store;
  nodes: readonly Node[];
  sessions: readonly Session[];
  /** Drawn where the launch form's kernel would go. */
  preview: Preview | null;
}

export function NodeList({ store, nodes, sessions, preview }: Props): JSX.Element {
  const measurements = useMeasurements(store);
  return (
    <>
      {nodes.map(node => (
        <div className="aq-Node" key={node.name}>
          <div className="aq-Node-header">
            <span
              className="aq-Node-name"
              title={Object.entries(node.labels)
                .map(pair => pair.join('='))
                .join('\n')}
            >
              {node.name}
            </span>
            {node.simulated && <span className="aq-Tag">simulated</span>}
            {node.drained && <span className="aq-Tag aq-mod-drained">drained</span>}
            {node.unreachable && <span className="aq-Tag aq-mod-drained">unreachable</span>}
            <span className="aq-Node-models">{modelsOf(node)}</span>
          </div>
          {node.drained && (
            <p className="aq-Gpu-note">
              It takes no new sessions{node.drain_reason ? `: ${node.drain_reason}` : '.'}
            </p>
          )}
          {node.unreachable && <Notice kind="warning" text={node.unreachable} />}
          {node.gpus.map(gpu => (
            <GpuBar
              key={gpu.uuid}
              gpu={gpu}
              user={store.snapshot().info?.user}
              telemetry={measurements[node.name]}
              proposed={preview?.gpus.find(share => share.uuid === gpu.uuid)?.share}
            />
          ))}
          <Members node={node} sessions={sessions} />
          <div className="aq-Node-free">
            Free: {node.free_cpu} of {node.cpu} CPUs, {formatSize(node.free_memory)}
          </div>
          {node.notes.map(note => (
            <Notice key={note} kind="info" text={note} />
          ))}
        </div>
      ))}
    </>
  );
}

/** Those of sessions that have several. */
function Members(props: { node: Node; sessions: readonly Session[] }): JSX.Element | null {
  const here = props.sessions
    .filter(session => session.members.length > 1 && !hasEnded(session))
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

function modelsOf(node: Node): string {
  const counts = new Map<string, number>();
  for (const gpu of node.gpus) {
    const parts = [node.simulated ? '' : gpu.model.replace(/^NVIDIA /, '')];
    const label = [...parts, gpu.memory ? formatSize(gpu.memory) : ''].join(' ').trim();
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  return [...counts].map(([label, count]) => `${count} × ${label}`).join(', ');
}
