import { Dialog, InputDialog, showDialog, showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { messageOf } from './api/client';
import { CommandIds, Context } from './context';

const PROBE_MILLISECONDS = 4000;

/** Starting and opening a project's server. From the palette, each asks which project. */
export function addMlflowCommands({ commands, store }: Context): void {
  const choose = async (project: unknown) => {
    const items = Object.keys(store.snapshot().info?.projects ?? {});
    if (project || items.length < 2) {
      return (project as string | undefined) ?? items[0];
    }
    return (await InputDialog.getItem({ title: 'Which Project?', items })).value;
  };

  commands.addCommand(CommandIds.startMlflow, {
    label: 'Start an MLflow Server',
    execute: async args => {
      const project = await choose(args.project);
      if (project) {
        await store.api
          .startMlflow(project)
          .catch(error => showErrorMessage('Cannot Start MLflow', messageOf(error)));
      }
    }
  });

  commands.addCommand(CommandIds.openMlflow, {
    label: 'Open MLflow',
    execute: async args => {
      const [project, page] = [
        await choose(args.project),
        (args.page as string | undefined) ?? '/'
      ];
      try {
        if (project) {
          const isHosted = (await store.api.mlflowServer(project)).uri === null;
          const uri = await store.api.mlflowUri(project);
          if (isHosted && !(await isReachable(uri))) {
            await explainForwarding(project, uri, page);
          } else {
            window.open(uri + page, '_blank', 'noopener,noreferrer');
          }
        }
      } catch (error) {
        await showErrorMessage('Cannot Open MLflow', messageOf(error));
      }
    }
  });
}

/** The port is on Jupyter's machine, which need not be the browser's. */
async function isReachable(uri: string): Promise<boolean> {
  const signal = AbortSignal.timeout(PROBE_MILLISECONDS);
  return fetch(`${uri}/health`, { mode: 'no-cors', signal }).then(
    () => true,
    () => signal.aborted // Something has taken the connection: the server is still starting.
  );
}

function explainForwarding(project: string, uri: string, page: string): Promise<unknown> {
  const { port } = new URL(uri);
  return showDialog({
    title: 'MLflow Is on Another Machine',
    body: (
      <div className="aq-Forwarding">
        <p>Run one of these on the machine with your browser:</p>
        <pre>
          ssh -N -L {port}:127.0.0.1:{port} JUPYTERS_MACHINE{'\n'}
          aliquot mlflow ui --project {project} --port {port}
        </pre>
        <p>
          Then{' '}
          <a href={uri + page} target="_blank" rel="noopener noreferrer">
            open MLflow
          </a>
          .
        </p>
      </div>
    ),
    buttons: [Dialog.okButton()]
  });
}
