import { JupyterFrontEnd } from '@jupyterlab/application';
import { showErrorMessage } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import type { NotebookPanel } from '@jupyterlab/notebook';
import * as React from 'react';

import { JobConfig, messageOf } from './api/client';
import { defaultConfig, NodesField } from './components/SizeForm';
import { CommandIds, Context } from './context';
import { ask, FormProps, SizeBody } from './dialogs';
import { aliquotIcon } from './icon';
import { submit } from './jobCommands';
import { configOf } from './kernelCommands';

const RUNNABLE = /\.(ipynb|py|sh|R|jl)$/;

interface Answer {
  config: JobConfig;
  arguments: string;
}

/** "Run on Aliquot" in the file browser's menu. It takes `{ path }`, or else the selected file. */
export function addRunFile(
  context: Context,
  app: JupyterFrontEnd,
  browser: IDefaultFileBrowser
): void {
  const pathOf = (given: unknown) => {
    const [first, second] = browser.selectedItems();
    const selected = second || first?.type === 'directory' ? undefined : first?.path;
    return (given as string | undefined) ?? selected ?? '';
  };

  context.commands.addCommand(CommandIds.runFile, {
    label: 'Run on Aliquot…',
    caption: 'Run the selected notebook or script as a job',
    icon: args => (args.isPalette ? undefined : aliquotIcon.bindprops({ stylesheet: 'menuItem' })),
    isVisible: args => RUNNABLE.test(pathOf(args.path)),
    execute: args =>
      run(context, app.shell, pathOf(args.path)).catch(error =>
        showErrorMessage('Cannot Run That File', messageOf(error))
      )
  });
  app.contextMenu.addItem({
    command: CommandIds.runFile,
    selector: `#${browser.id} .jp-DirListing-item[data-isdir="false"]`,
    rank: 3
  });
}

async function run(context: Context, shell: JupyterFrontEnd.IShell, file: string): Promise<void> {
  const title = `Run ${PathExt.basename(file)}`;
  const open = [...shell.widgets('main')]
    .map(widget => (widget as { context?: NotebookPanel['context'] }).context)
    .find(document => document?.path === file);
  let answer: Answer | null = { config: await sizeFor(context, file), arguments: '' };
  const form = (props: FormProps<Answer>) => (
    <RunForm {...props} {...{ context, file }} isUnsaved={open?.model.dirty === true} />
  );
  // After a refusal the form comes back as it was filled in.
  while ((answer = await ask<Answer>(title, 'Run', answer, form))) {
    if (open?.model.dirty) {
      await open.save();
    }
    if (await submit(context, answer.config, { file, arguments: answer.arguments })) {
      return;
    }
  }
}

/** A notebook's is that of its kernel. */
async function sizeFor(context: Context, file: string): Promise<JobConfig> {
  if (!file.endsWith('.ipynb')) {
    return defaultConfig(context.store.snapshot());
  }
  const model = await context.services.contents.get(file);
  const notebook = model.content as { metadata?: { kernelspec?: { name?: string } } };
  return configOf(context, notebook.metadata?.kernelspec?.name);
}

function RunForm(
  props: FormProps<Answer> & { context: Context; file: string; isUnsaved: boolean }
): JSX.Element {
  const { context, file, isUnsaved, value, onChange } = props;
  const isNotebook = file.endsWith('.ipynb');
  const setConfig = (config: JobConfig) => onChange({ ...value, config });
  return (
    <>
      <p className="aq-Preface">
        {isNotebook
          ? 'It runs as a job, and an executed copy is saved beside it.'
          : 'It runs as a job, in its own folder.'}
        {isUnsaved && ' Your changes to it are saved first.'}
      </p>
      <SizeBody store={context.store} value={value.config} onChange={setConfig}>
        <div className="aq-SizeForm-row">
          <NodesField config={value.config} onChange={setConfig} />
          <label className="aq-Field aq-mod-wide">
            {isNotebook ? 'Parameters' : 'Arguments'}
            <input
              value={value.arguments}
              placeholder={isNotebook ? 'lr=0.1 epochs=5' : '--epochs 5'}
              spellCheck={false}
              onChange={event => onChange({ ...value, arguments: event.target.value })}
            />
          </label>
        </div>
      </SizeBody>
    </>
  );
}
