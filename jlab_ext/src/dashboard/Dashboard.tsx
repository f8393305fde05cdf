import * as React from 'react';

import { Notice } from '../components/Message';
import { Board } from './board';
import { Nodes } from './Nodes';
import { OverTime } from './OverTime';
import { Queue } from './Queue';
import { Storage } from './Storage';
import { Summary } from './Summary';
import { Team } from './Team';
import { Timeline } from './Timeline';
import { useWhileSeen } from './updates';
import { Usage } from './Usage';

const VIEWS = {
  nodes: { title: 'Nodes', Content: Nodes },
  'over-time': { title: 'Over time', Content: OverTime },
  queue: { title: 'Queue', Content: Queue },
  timeline: { title: 'Timeline', Content: Timeline },
  storage: { title: 'Storage', Content: Storage },
  usage: { title: 'Usage', Content: Usage },
  team: { title: 'Team', Content: Team }
};

export type View = keyof typeof VIEWS;

const NAMES = Object.keys(VIEWS) as View[];
const PANEL_ID = 'aliquot-dashboard-view';
const tabId = (view: View) => `aliquot-dashboard-${view}`;

export function isView(name: unknown): name is View {
  return NAMES.includes(name as View);
}

interface Props {
  board: Board;
  view: View;
  onTurn: (view: View) => void;
}

export function Dashboard({ board, view, onTurn }: Props): JSX.Element {
  const cluster = useWhileSeen(board.store, board.store.snapshot);
  const { info, offline, isLockedOut } = cluster;
  const { Content } = VIEWS[view];
  return (
    <div className="aq-Dashboard-page">
      {offline && <Notice kind="error" text={isLockedOut ? offline : `${offline} Trying again…`} />}
      {!offline && !info && <p className="aq-Empty">Connecting to the controller…</p>}
      {info && (
        <>
          <Summary cluster={cluster} />
          <Tabs view={view} onTurn={onTurn} />
          <div role="tabpanel" id={PANEL_ID} aria-labelledby={tabId(view)}>
            <fieldset className="aq-Dashboard-view" disabled={offline !== null}>
              {/* What was asked of one controller, or as one user, says nothing for another. */}
              <Content key={info.installation + info.user} {...{ board, cluster, info }} />
            </fieldset>
          </div>
        </>
      )}
    </div>
  );
}

function Tabs({ view, onTurn }: Omit<Props, 'board'>): JSX.Element {
  const turnByKey = (event: React.KeyboardEvent) => {
    const place = NAMES.indexOf(view);
    const target = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: -1 }[event.key];
    const next = target !== undefined && NAMES.at(target % NAMES.length);
    if (next) {
      event.preventDefault();
      onTurn(next);
      document.getElementById(tabId(next))?.focus();
    }
  };
  return (
    <div className="aq-Dashboard-tabs" role="tablist" aria-label="Views" onKeyDown={turnByKey}>
      {NAMES.map(name => (
        <button
          key={name}
          id={tabId(name)}
          role="tab"
          aria-selected={name === view}
          aria-controls={PANEL_ID}
          tabIndex={name === view ? 0 : -1}
          onClick={() => onTurn(name)}
        >
          {VIEWS[name].title}
        </button>
      ))}
    </div>
  );
}
