import { InputDialog, showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { messageOf } from '../api/client';
import { Vfolder } from '../api/vfolders';
import { NewVfolder, NewVfolderForm, Share, ShareForm } from '../components/VfolderForms';
import { CommandIds, Context } from '../context';
import { ask, confirm, findOrPick } from '../dialogs';
import { formatTime } from '../format';

export function chooseVfolder(
  among: readonly Vfolder[],
  id: unknown
): Promise<Vfolder | undefined> {
  const label = (each: Vfolder) =>
    each.full_name + (each.purge_at ? ` (kept until ${formatTime(each.purge_at)})` : '');
  return findOrPick(id, 'Vfolder', among, label);
}

export function addVfolderCommands({ commands, store }: Context): void {
  const api = store.api.vfolders;
  const add = (command: string, label: string, work: (id: unknown) => Promise<unknown>) =>
    commands.addCommand(command, {
      label,
      execute: ({ id }) => work(id).catch(error => showErrorMessage('Not Done', messageOf(error)))
    });
  const addForOne = (command: string, label: string, work: (one: Vfolder) => Promise<unknown>) =>
    add(command, label, async id => {
      const mayDo = (each: Vfolder) => each.may_manage || command === CommandIds.cloneVfolder;
      const vfolder = await chooseVfolder(store.snapshot().vfolders.filter(mayDo), id);
      return vfolder && work(vfolder);
    });
  const askName = async (title: string, text: string) =>
    (await InputDialog.getText({ title, text, label: 'Name' })).value?.trim();

  add(CommandIds.newVfolder, 'New Vfolder…', async () => {
    const [volumes, projects] = [await api.volumes(), store.snapshot().info?.projects ?? {}];
    const fields = await ask<NewVfolder>('New Vfolder', 'Create', { name: '' }, props => (
      <NewVfolderForm {...props} volumes={volumes} projects={Object.keys(projects)} />
    ));
    return fields && api.create({ ...fields, name: fields.name.trim() });
  });

  addForOne(CommandIds.shareVfolder, 'Share a Vfolder…', async vfolder => {
    const initial: Share = { party: '', mode: 'ro' };
    const share = await ask(`Share ${vfolder.full_name}`, 'Apply', initial, props => (
      <ShareForm {...props} shares={vfolder.shares} />
    ));
    const party = share?.party?.trim();
    return share && api.share(vfolder.id, { ...share, party: party === '*' ? null : party });
  });

  addForOne(CommandIds.renameVfolder, 'Rename a Vfolder…', async vfolder => {
    const name = await askName(`Rename ${vfolder.full_name}`, vfolder.name);
    return name && api.rename(vfolder.id, name);
  });

  addForOne(CommandIds.cloneVfolder, 'Clone a Vfolder…', async vfolder => {
    const name = await askName(`Clone ${vfolder.full_name}`, `${vfolder.name}-copy`);
    return name && api.clone(vfolder.id, name);
  });

  addForOne(CommandIds.removeVfolder, 'Move a Vfolder to the Trash…', async vfolder => {
    const body = '"Restore a Vfolder" in the command palette brings it back.';
    const isSure = await confirm(`Move ${vfolder.full_name} to the Trash?`, body, 'Move to Trash');
    return isSure && api.trash(vfolder.id);
  });

  add(CommandIds.restoreVfolder, 'Restore a Vfolder…', async id => {
    const vfolder = await chooseVfolder(await api.list(true), id);
    return vfolder && api.restore(vfolder.id);
  });
}
