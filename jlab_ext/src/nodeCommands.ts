import { InputDialog, showErrorMessage } from '@jupyterlab/apputils';

import { messageOf } from './api/client';
import { CommandIds, Context } from './context';
import { pick } from './dialogs';

/** Draining and resuming. From the palette, which gives no name, each asks which node. */
export function addNodeCommands({ commands, store }: Context): void {
  const names = (drained: boolean) =>
    store
      .snapshot()
      .nodes.filter(node => node.drained === drained)
      .map(node => node.name);
  const isAdmin = () => store.snapshot().info?.admin === true;
  const choose = async (name: unknown, drained: boolean) =>
    (name as string | undefined) ?? (await pick('Node', names(drained)));
  const report = (error: unknown) => showErrorMessage('Cannot Change the Node', messageOf(error));

  commands.addCommand(CommandIds.drain, {
    label: 'Drain a Node…',
    isEnabled: () => isAdmin() && names(false).length > 0,
    execute: async args => {
      const name = await choose(args.name, false);
      if (!name) {
        return;
      }
      const { value } = await InputDialog.getText({
        title: `Drain ${name}?`,
        label: 'It gets no new sessions; those that it has go on. The reason, if any:',
        okLabel: 'Drain'
      });
      if (value !== null) {
        await store.api.drain(name, value.trim() || null).catch(report);
      }
    }
  });

  commands.addCommand(CommandIds.resume, {
    label: 'Resume a Node…',
    isEnabled: () => isAdmin() && names(true).length > 0,
    execute: async args => {
      const name = await choose(args.name, true);
      if (name) {
        await store.api.resume(name).catch(report);
      }
    }
  });
}
