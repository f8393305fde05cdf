import * as React from 'react';

import { Gpu, Info, Node, Session, Telemetry } from '../api/client';
import { GpuBar } from '../components/GpuBar';
import { Notice } from '../components/Message';
import { NodeTags } from '../components/NodeTags';
import { CommandIds } from '../context';
import { colourOf, describeUsage, formatSize, pairsOf } from '../format';
import { counted, formatNumber, sum } from './amounts';
import { Board, DashboardIds } from './board';
import { Action, SessionLink } from './controls';

const TENANTS_SHOWN = 6;

/** A member on a node. */
export interface Tenant {
  session: Session;
  member: Session['members'][number];
}

interface Props {
  board: Board;
  info: Info;
  node: Node;
  tenants: readonly Tenant[];
  telemetry?: Telemetry;
}

export function NodeCard(props: Props): JSX.Element {
  const { board, info, node, tenants, telemetry } = props;
  const models = new Set(node.gpus.map(gpu => gpu.model));
  const labels = pairsOf(node.labels);
  const bars = (gpus: Gpu[]) =>
    gpus.map(gpu => <GpuBar key={gpu.uuid} gpu={gpu} user={info.user} telemetry={telemetry} />);
  const action = (label: string, command: string) => (
    <Action {...{ board, label, command }} of={node.name} />
  );
  const ids = node.numa_nodes.map(domain => domain.id);
  const unplaced = node.gpus.filter(gpu => gpu.numa_node === null || !ids.includes(gpu.numa_node));

  return (
    <section className="aq-Card" aria-label={`Node ${node.name}`}>
      <div className="aq-Card-header">
        <h2>{node.name}</h2>
        <NodeTags node={node} />
        {info.admin && (
          <span className="aq-Card-actions">
            {node.drained ? action('Resume', CommandIds.resume) : action('Drain', CommandIds.drain)}
            {node.runs_images && !node.cluster && action('Remove', DashboardIds.removeNode)}
          </span>
        )}
      </div>
      <p className="aq-Dashboard-note">
        {[...models, `pool ${node.pool}`, `${node.engine} engine`, ...labels].join(' · ')}
      </p>
      {node.drained && (
        <Notice
          kind="warning"
          text={`It takes no new sessions${node.drain_reason ? `: ${node.drain_reason}` : '.'}`}
        />
      )}
      {node.closed && <Notice kind="warning" text={`It takes no new sessions. ${node.closed}`} />}
      {node.unreachable && <Notice kind="warning" text={node.unreachable} />}
      <div className="aq-Domains">
        {node.numa_nodes.map(({ id, cpus, memory }) => (
          <div key={id} className="aq-Domain" role="group" aria-label={`NUMA node ${id}`}>
            <h3>
              NUMA {id}{' '}
              <span>
                {counted(cpus.length, 'CPU')}, {formatSize(memory)}
              </span>
            </h3>
            {cpus.length > 0 && (
              <Reserved
                title="CPUs"
                whole={cpus.length}
                foreign={(node.foreign_cpu * cpus.length) / node.cpu}
                format={formatNumber}
                tenants={tenants}
                amount={({ member }) => cpusAmong(member, cpus)}
              />
            )}
            {bars(node.gpus.filter(gpu => gpu.numa_node === id))}
          </div>
        ))}
        {unplaced.length > 0 && (
          <div className="aq-Domain">
            <h3>NUMA node not known</h3>
            {bars(unplaced)}
          </div>
        )}
      </div>
      <Reserved
        title="Memory"
        whole={node.memory}
        foreign={node.foreign_memory}
        format={formatSize}
        tenants={tenants}
        amount={({ member }) => member.memory}
      />
      <Tenants {...props} />
    </section>
  );
}

/** A member's reserved CPUs are spread evenly over those that it runs on. */
function cpusAmong(member: Tenant['member'], cpus: number[]): number {
  const here = member.cpu && member.cpus.filter(cpu => cpus.includes(cpu)).length;
  return here && (member.cpu * here) / member.cpus.length;
}

/** A thin bar, divided among those who have reserved some of it. */
function Reserved(props: {
  title: string;
  whole: number;
  /** What other people's pods have. */
  foreign: number;
  format: (amount: number) => string;
  tenants: readonly Tenant[];
  amount: (tenant: Tenant) => number;
}): JSX.Element {
  const { title, whole, foreign, format } = props;
  const parts = props.tenants
    .map(tenant => ({ ...tenant, amount: props.amount(tenant) }))
    .filter(part => part.amount > 0);
  return (
    <div className="aq-Reserved">
      <span>{title}</span>
      <span className="aq-Gauge-bar">
        {parts.map(({ session, member, amount }) => (
          <span
            key={session.id + member.host}
            style={{ width: `${(100 * amount) / whole}%`, background: colourOf(session.id) }}
            title={`${session.owner}'s ${session.name} has reserved ${format(amount)}`}
          />
        ))}
        {foreign > 0 && (
          <span
            className="aq-mod-foreign"
            style={{ width: `${(100 * foreign) / whole}%` }}
            title={`Other people’s pods have reserved ${format(foreign)}`}
          />
        )}
      </span>
      <span title={foreign ? `Other people’s pods hold ${format(foreign)}.` : undefined}>
        {format(Math.max(0, whole - foreign - sum(parts, part => part.amount)))} free
      </span>
    </div>
  );
}

function Tenants({ board, node, tenants, telemetry }: Props): JSX.Element {
  const [isUnfolded, setIsUnfolded] = React.useState(false);
  const shown = isUnfolded ? tenants : tenants.slice(0, TENANTS_SHOWN);
  if (tenants.length === 0) {
    return <p className="aq-Dashboard-note">No session is here.</p>;
  }
  return (
    <>
      <ul className="aq-Tenants" aria-label={`Sessions on ${node.name}`}>
        {shown.map(({ session, member }) => {
          const usage = telemetry?.members.find(
            each => each.session_id === session.id && each.host === member.host
          );
          return (
            <li key={session.id + member.host} style={{ borderColor: colourOf(session.id) }}>
              <SessionLink board={board} session={session} />
              <span>{describeTenant({ session, member })}</span>
              {usage && <span className="aq-Tenants-use">Uses {describeUsage(usage)}</span>}
            </li>
          );
        })}
      </ul>
      {tenants.length > TENANTS_SHOWN && (
        <button className="aq-Dashboard-link" onClick={() => setIsUnfolded(!isUnfolded)}>
          {isUnfolded ? 'Show fewer' : `Show all ${tenants.length}`}
        </button>
      )}
    </>
  );
}

function describeTenant({ session, member }: Tenant): string {
  const held = [
    ...member.gpus.map(({ share, index }) => `${share < 1 ? `${share} of ` : ''}GPU ${index}`),
    member.cpu > 0 && counted(member.cpu, 'CPU'),
    member.memory > 0 && formatSize(member.memory)
  ].filter(Boolean);
  const host = session.members.length > 1 && member.host;
  return [session.owner, host, held.join(', ') || 'nothing reserved'].filter(Boolean).join(' · ');
}
