import * as React from 'react';

import { Node } from '../api/client';

const OBSTACLES = ['drained', 'closed', 'unreachable'] as const;

/** Why it takes no new sessions, in a word each. */
export function obstaclesOf(node: Node): string[] {
  return OBSTACLES.filter(each => node[each]);
}

export function NodeTags({ node }: { node: Node }): JSX.Element {
  return (
    <>
      {node.simulated && <span className="aq-Tag">simulated</span>}
      {obstaclesOf(node).map(word => (
        <span key={word} className="aq-Tag aq-mod-drained">
          {word}
        </span>
      ))}
    </>
  );
}
