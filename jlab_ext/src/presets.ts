import { ConfigSectionManager, IConfigSection } from '@jupyterlab/services';

import { JobConfig } from './api/client';

export interface Preset {
  name: string;
  size: JobConfig;
}

const SECTION = { name: 'aliquot' };
const SHARED_FIELDS = ['gpu', 'gpu_memory', 'cpu', 'memory', 'project', 'image', 'mounts'] as const;
const JOB_FIELDS = [...SHARED_FIELDS, 'nodes'] as const;
const KERNEL_FIELDS = [...SHARED_FIELDS, 'kernel', 'environment'] as const;

/** What a preset sets in a form. A field that it leaves empty is undefined, and so is cleared. */
export function fieldsOf(size: JobConfig, isForJob: boolean): JobConfig {
  const isEmpty = (value: unknown) => !value || (Array.isArray(value) && value.length === 0);
  return Object.fromEntries(
    (isForJob ? JOB_FIELDS : KERNEL_FIELDS).map(key => [
      key,
      isEmpty(size[key]) ? undefined : size[key]
    ])
  );
}

/**
 * The sizes that the user has named. They are in the Jupyter server's configuration, because the
 * browser's state belongs to one workspace, and is lost when that is reset.
 */
export class Presets {
  private saved: readonly Preset[] = [];
  private readonly listeners = new Set<() => void>();

  constructor(private readonly config: ConfigSectionManager) {}

  readonly snapshot = (): readonly Preset[] => this.saved;

  readonly subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };

  async load(): Promise<void> {
    this.show(presetsIn(await this.config.create(SECTION)));
  }

  save(preset: Preset): Promise<void> {
    return this.replace(preset.name, [preset]);
  }

  remove(name: string): Promise<void> {
    return this.replace(name, []);
  }

  /** They are read again first, since another window may have changed them. */
  private async replace(name: string, replacement: Preset[]): Promise<void> {
    const section = await this.config.create(SECTION);
    const presets = [...presetsIn(section).filter(each => each.name !== name), ...replacement];
    presets.sort((a, b) => a.name.localeCompare(b.name));
    await section.update({ presets } as unknown as IConfigSection['data']);
    this.show(presets);
  }

  private show(presets: Preset[]): void {
    this.saved = presets;
    this.listeners.forEach(listener => listener());
  }
}

/** The file may have been edited by hand. */
function presetsIn({ data: { presets } }: IConfigSection): Preset[] {
  const entries = (Array.isArray(presets) ? presets : []) as (Partial<Preset> | null)[];
  return entries.filter((each): each is Preset => {
    const mounts: unknown = each?.size?.mounts ?? [];
    const areTexts = Array.isArray(mounts) && mounts.every(mount => typeof mount === 'string');
    return typeof each?.name === 'string' && each.size instanceof Object && areTexts;
  });
}
