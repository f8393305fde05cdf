import { showErrorMessage } from '@jupyterlab/apputils';
import type { ICodeCellModel } from '@jupyterlab/cells';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { INotebookTracker, NotebookActions, NotebookPanel } from '@jupyterlab/notebook';

import { KernelConfig, messageOf } from './api/client';
import { defaultConfig } from './components/SizeForm';
import { CommandIds, Context } from './context';
import { askForSize, confirm } from './dialogs';
import { sessionOfKernel } from './store';

/** The commands that start a notebook's kernel, or replace it with one of another size. */
export function addKernelCommands(
  context: Context,
  notebooks: INotebookTracker,
  browser: IDefaultFileBrowser | null
): void {
  const { commands, store } = context;

  commands.addCommand(CommandIds.launch, {
    label: 'Launch a Notebook',
    execute: async ({ cwd, ...config }) => {
      const kernelName = await kernelspecFor(context, config);
      if (kernelName) {
        // Given an empty folder, JupyterLab would take that of whichever file browser was used last.
        const args = { kernelName, cwd: (cwd ?? browser?.model.path) || '/' };
        return (await commands.execute('notebook:create-new', args)) as NotebookPanel;
      }
    }
  });

  commands.addCommand(CommandIds.launchDialog, {
    label: args => (args.isLauncher ? 'Share of Any Size…' : 'New Notebook on a Share…'),
    caption: 'Choose the GPU share, CPUs, memory and environment of a new notebook',
    execute: async ({ cwd }) => {
      const initial = defaultConfig(store.snapshot());
      const config = await askForSize({ store, title: 'New Notebook', accept: 'Launch', initial });
      return config && ((await commands.execute(CommandIds.launch, { ...config, cwd })) as unknown);
    }
  });

  commands.addCommand(CommandIds.resize, {
    label: 'Change Kernel Size…',
    isEnabled: () => notebooks.currentWidget !== null,
    execute: async ({ path }) => {
      const panel = notebooks.find(each => each.context.path === path) ?? notebooks.currentWidget;
      if (panel) {
        await resize(context, panel);
      }
    }
  });
}

async function resize(context: Context, panel: NotebookPanel): Promise<void> {
  const { store } = context;
  const { sessionContext } = panel;
  const liveSession = () => sessionOfKernel(store.snapshot(), sessionContext.session?.kernel?.id);

  const replaces = liveSession()?.id;
  const initial = configOf(context, sessionContext.session?.kernel?.name);
  const question = { store, title: 'Kernel Size', accept: 'Change', initial, replaces };
  const config = await askForSize(question);
  const name = config && (await kernelspecFor(context, config, replaces));
  const kernel = sessionContext.session?.kernel;
  if (!name || (name === kernel?.name && liveSession())) {
    return;
  }
  const isWaiting = liveSession()?.state === 'queued';
  const warning = `A new size means a new kernel for ${panel.title.label}. All variables will be lost.`;
  const hasVariables = kernel && kernel.status !== 'dead' && !isWaiting;
  if (hasVariables && !(await confirm('Restart Kernel?', warning, 'Restart'))) {
    return;
  }
  const held = panel.content.widgets.filter(
    cell => isWaiting && (cell.model as Partial<ICodeCellModel>).executionState === 'running'
  );
  await sessionContext.changeKernel({ name });
  if (held.length > 0) {
    void NotebookActions.runCells(panel.content, held, sessionContext);
  }
}

/** What a kernelspec asks for; for a plain kernel, a share that wraps that kernel. */
export function configOf(context: Context, kernelName?: string): KernelConfig {
  const metadata = context.services.kernelspecs.specs?.kernelspecs[kernelName ?? '']?.metadata;
  const provisioner = metadata?.kernel_provisioner as
    { provisioner_name: string; config?: KernelConfig } | undefined;
  if (provisioner?.provisioner_name === 'aliquot') {
    return provisioner.config ?? {};
  }
  return { ...defaultConfig(context.store.snapshot()), kernel: kernelName };
}

/** Null, after telling the user why, if the size is refused. */
async function kernelspecFor(
  { store, services }: Context,
  config: KernelConfig,
  replaces?: string
): Promise<string | null> {
  try {
    // Before anything is made, or any kernel is ended, for a size that could never start.
    await store.api.preview(config, replaces);
    const name = await store.api.kernelspecFor(config);
    if (!services.kernelspecs.specs?.kernelspecs[name]) {
      await services.kernelspecs.refreshSpecs();
    }
    return name;
  } catch (error) {
    await showErrorMessage('Cannot Start That Kernel', messageOf(error));
    return null;
  }
}
