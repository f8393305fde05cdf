import * as React from 'react';

import { Session } from '../api/client';

/** The Airflow task that a session is for, by the labels that the provider sets. */
export function Origin({ session }: { session: Session }): JSX.Element | null {
  const [dag, task, run, index, server] = ['dag', 'task', 'run', 'map_index', 'url'].map(
    name => session.labels[`airflow.${name}`]
  );
  if (!dag || !task || !run) {
    return null;
  }
  const title = `${dag} › ${task}${index ? `[${index}]` : ''}`;
  const steps = ['dags', dag, 'runs', run, 'tasks', task, ...(index ? ['mapped', index] : [])];
  // Anyone can set a label, and a link of another scheme could run a script.
  const address =
    server && /^https?:\/\//.test(server)
      ? `${server.replace(/\/+$/, '')}/${steps.map(encodeURIComponent).join('/')}`
      : undefined;
  return (
    <span className="aq-Origin">
      <span title={`Airflow's DAG and task: ${title}`}>
        Airflow:{' '}
        {address ? (
          <a href={address} target="_blank" rel="noopener noreferrer">
            {title}
          </a>
        ) : (
          title
        )}
      </span>
      <span title={`Airflow's run: ${run}`}>{run}</span>
    </span>
  );
}
