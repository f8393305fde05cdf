import * as React from 'react';

import { Member, Session } from '../api/client';
import { WaysIn } from '../components/CommandButton';
import { usePages } from '../components/Pages';
import { Context } from '../context';
import { describeUsage, formatSize, limitsOf } from '../format';
import { hasEnded, mayEnter, useTelemetry } from '../store';
import { Facts } from './Facts';

const MEMBERS_SHOWN = 16;

interface Props {
  context: Context;
  session: Session;
}

export function Members({ context, session }: Props): JSX.Element {
  const [shown, pager] = usePages(session.members, MEMBERS_SHOWN, 'members');
  return (
    <section aria-label="Members">
      <h3>Members</h3>
      {shown.length === 0 && (
        <p className="aq-Empty">
          {hasEnded(session) ? 'It never started.' : 'It gets its members when it starts.'}
        </p>
      )}
      <ul className="aq-MemberCards">
        {shown.map(member => (
          <MemberCard key={member.host} {...{ context, session, member }} />
        ))}
      </ul>
      {pager}
    </section>
  );
}

function MemberCard({ context, session, member }: Props & { member: Member }): JSX.Element {
  const { store, commands } = context;
  const { host, node, gpus } = member;
  const usage = useTelemetry(store, node)?.members.find(
    each => each.session_id === session.id && each.host === host
  );
  const facts: [string, string[]][] = [
    [
      'GPUs',
      gpus.map(({ share, index, model, memory }) =>
        [`${share < 1 ? `${share} of ` : ''}GPU ${index}`, memory && formatSize(memory), model]
          .filter(Boolean)
          .join(' · ')
      )
    ],
    ['CPUs', [`${member.cpu || 'None'} reserved · runs on ${ranges(member.cpus)}`]],
    ['Memory', [member.memory ? formatSize(member.memory) : 'None reserved']],
    ['NUMA', [ranges(member.numa_nodes)]],
    ['Uses now', usage && !hasEnded(session) ? [describeUsage(usage)] : []],
    ['Limits', limitsOf(member)]
  ];
  return (
    <li>
      <div className="aq-MemberCards-title">
        <span>
          <strong>{host}</strong> on {node}
        </span>
        {member.simulated && <span className="aq-Tag">simulated</span>}
        {mayEnter(store.snapshot().info, session) && (
          <span className="aq-Session-actions">
            <WaysIn commands={commands} id={session.id} member={host} name={host} />
          </span>
        )}
      </div>
      <Facts facts={facts} />
    </li>
  );
}

/** As in "0–3, 8". */
function ranges(numbers: number[]): string {
  const runs: number[][] = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    const run = runs.at(-1);
    if (run?.at(-1) === number - 1) {
      run.push(number);
    } else {
      runs.push([number]);
    }
  }
  return runs.map(run => (run.length > 1 ? `${run[0]}–${run.at(-1)}` : run[0])).join(', ');
}
