import * as React from 'react';

import { MlflowRun } from '../api/client';
import { CommandIds, Context } from '../context';

/** The MLflow run that a session reports to. */
export function RunLink({ context, run }: { context: Context; run: MlflowRun }): JSX.Element {
  const { experiment, run_id: id, uri, project, page, problem } = run;
  const title = id ? `${experiment} › ${id.slice(0, 8)}` : experiment;
  // A server that Aliquot hosts has no address until one is asked for.
  const open = (event: React.MouseEvent) => {
    event.preventDefault();
    void context.commands.execute(CommandIds.openMlflow, { project, page });
  };
  return (
    <>
      <span className="aq-Origin" title={`MLflow's experiment and run: ${title}`}>
        MLflow:{' '}
        {page ? (
          <a
            href={uri ? uri + page : '#'}
            target="_blank"
            rel="noopener noreferrer"
            onClick={uri ? undefined : open}
          >
            {title}
          </a>
        ) : (
          title
        )}
      </span>
      {problem && (
        <span className="aq-Session-message" title={problem}>
          Its run is behind. {problem}
        </span>
      )}
    </>
  );
}
