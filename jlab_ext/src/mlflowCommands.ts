import { showErrorMessage } from '@jupyterlab/apputils';

import { messageOf } from './api/client';
import { enter } from './apps/entering';
import { CommandIds, Context } from './context';
import { pick } from './dialogs';

/** Starting and opening a project's server. From the palette, each asks which project. */
export function addMlflowCommands({ commands, store }: Context): void {
  const choose = async (project: unknown) => {
    const items = Object.keys(store.snapshot().info?.projects ?? {});
    if (project || items.length < 2) {
      return (project as string | undefined) ?? items[0];
    }
    return pick('Project', items);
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
      const [project, page] = [await choose(args.project), (args.page as string | undefined) ?? ''];
      if (!project) {
        return;
      }
      try {
        const { uri } = await store.api.mlflowServer(project);
        if (uri === null) {
          const { serving } = store.api;
          await enter(serving, 'MLflow', serving.mlflowApp(project), page.replace(/^\//, ''));
        } else {
          window.open(uri + page, '_blank', 'noopener,noreferrer');
        }
      } catch (error) {
        await showErrorMessage('Cannot Open MLflow', messageOf(error));
      }
    }
  });
}
