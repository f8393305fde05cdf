import { InputDialog, showErrorMessage } from '@jupyterlab/apputils';

import { messageOf } from './api/client';
import { CommandIds, Context } from './context';
import { confirm, pick } from './dialogs';

export function addPresetCommands({ commands, store: { presets } }: Context): void {
  const names = () => presets.snapshot().map(preset => preset.name);
  const report = (error: unknown) => showErrorMessage('Cannot Change Presets', messageOf(error));
  presets.load().catch(error => console.warn('Aliquot cannot read its presets.', error));

  commands.addCommand(CommandIds.savePreset, {
    label: 'Save a Preset…',
    execute: async size => {
      const question = { title: 'Save Preset', label: 'Name', okLabel: 'Save', required: true };
      const name = (await InputDialog.getText(question)).value?.trim();
      const warning = `There is a preset named ${name} already.`;
      if (name && (!names().includes(name) || (await confirm('Replace It?', warning, 'Replace')))) {
        await presets.save({ name, size }).catch(report);
      }
    }
  });

  commands.addCommand(CommandIds.removePreset, {
    label: 'Remove a Preset…',
    isEnabled: () => names().length > 0,
    execute: async args => {
      const name = (args.name as string | undefined) ?? (await pick('Preset', names()));
      if (name) {
        await presets.remove(name).catch(report);
      }
    }
  });
}
