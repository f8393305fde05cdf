import * as React from 'react';

import { Node, Session } from '../api/client';
import { obstaclesOf } from '../components/NodeTags';
import { matcherFor } from '../components/Pages';
import { pairsOf } from '../format';
import { hasEnded } from '../store';
import { DashboardIds, ViewProps } from './board';
import { Action, Search } from './controls';
import { NodeCard, Tenant } from './NodeCard';
import { Pager, usePage } from './Table';
import { useWhileSeen } from './updates';

const CARDS_ON_A_PAGE = 12;

export function Nodes({ board, cluster, info }: ViewProps): JSX.Element {
  const measurements = useWhileSeen(board.store, board.store.measurements);
  const [search, setSearch] = React.useState('');
  const tenants = React.useMemo(() => tenantsByNode(cluster.sessions), [cluster.sessions]);
  const matches = matcherFor(search);
  const found = cluster.nodes.filter(node =>
    matches(() => wordsFor(node, tenants.get(node.name) ?? []))
  );
  const [shown, paging] = usePage('nodes', found, CARDS_ON_A_PAGE);

  return (
    <>
      <div className="aq-Dashboard-bar">
        <Search label="Find a node, model, user or session" onChange={setSearch} />
        {info.admin && <Action board={board} label="Add a node…" command={DashboardIds.addNode} />}
      </div>
      {shown.length === 0 && (
        <p className="aq-Empty">{search ? 'No node matches.' : 'There are no nodes yet.'}</p>
      )}
      <div className="aq-Dashboard-grid">
        {shown.map(node => (
          <NodeCard
            key={node.name}
            {...{ board, info, node }}
            tenants={tenants.get(node.name) ?? []}
            telemetry={measurements[node.name]}
          />
        ))}
      </div>
      <Pager {...paging} />
    </>
  );
}

function tenantsByNode(sessions: readonly Session[]): Map<string, Tenant[]> {
  const found = new Map<string, Tenant[]>();
  for (const session of sessions.filter(each => !hasEnded(each))) {
    for (const member of session.members) {
      const tenants = found.get(member.node) ?? [];
      tenants.push({ session, member });
      found.set(member.node, tenants);
    }
  }
  return found;
}

function wordsFor(node: Node, tenants: readonly Tenant[]): string[] {
  return [
    node.name,
    node.pool,
    node.cluster ?? '',
    ...obstaclesOf(node),
    ...pairsOf(node.labels),
    ...node.gpus.map(gpu => gpu.model),
    ...tenants.flatMap(({ session }) => [session.name, session.owner, session.project])
  ];
}
