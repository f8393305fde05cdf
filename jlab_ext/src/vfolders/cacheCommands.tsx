import { showErrorMessage } from '@jupyterlab/apputils';
import * as React from 'react';

import { messageOf } from '../api/client';
import { Warm, WarmForm } from '../components/WarmForm';
import { CommandIds, Context } from '../context';
import { ask } from '../dialogs';
import { chooseVfolder } from './commands';

/** One row of the cache. The palette names none, and means a whole vfolder on every node. */
export interface CachedPart {
  vfolder: string;
  path?: string;
  nodes?: string[];
}

export function addCacheCommands({ commands, store }: Context): void {
  const api = store.api.cache;
  const failed = (error: unknown) => showErrorMessage('Not Done', messageOf(error));
  const add = (
    command: string,
    label: string,
    work: (vfolder: string, part: Omit<CachedPart, 'vfolder'>) => Promise<unknown>
  ) =>
    commands.addCommand(command, {
      label,
      execute: async args => {
        const { vfolder, path, nodes } = args as Partial<CachedPart>;
        const managed = store.snapshot().vfolders.filter(each => each.may_manage);
        const name = vfolder ?? (await chooseVfolder(managed, null))?.id;
        return name && work(name, { path, nodes }).catch(failed);
      }
    });

  commands.addCommand(CommandIds.warm, {
    label: 'Warm the Cache with a Vfolder…',
    execute: async () => {
      const { vfolders, nodes, info } = store.snapshot();
      const [first] = vfolders;
      if (!first) {
        return chooseVfolder([], null);
      }
      const initial: Warm = { vfolder: first.id, path: '', node: '', pin: false };
      const chosen = await ask('Warm the Cache', 'Warm', initial, props => (
        <WarmForm {...props} {...{ vfolders, nodes, info }} />
      ));
      if (chosen) {
        const { vfolder, path, node, pin } = chosen;
        await api.warm(vfolder, { path, nodes: node ? [node] : [], pin }).catch(failed);
      }
    }
  });

  add(CommandIds.pin, 'Pin a Vfolder in the Cache…', (vfolder, part) =>
    api.warm(vfolder, { ...part, pin: true })
  );
  add(CommandIds.unpin, 'Unpin a Vfolder…', (vfolder, part) => api.unpin(vfolder, part));
  add(CommandIds.evict, 'Evict a Vfolder from the Cache…', (vfolder, part) =>
    api.evict(vfolder, part)
  );
}
