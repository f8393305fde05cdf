import { PathExt } from '@jupyterlab/coreutils';
import { Contents, ServerConnection } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { FileInfo, Place, Upload, Vfolder, VfolderApi } from '../api/vfolders';
import { decode, encode } from './contents';

export const DRIVE = 'vfolder';

const EMPTY_NOTEBOOK = { cells: [], metadata: {}, nbformat: 4, nbformat_minor: 5 };
const FOLDER: FileInfo = {
  path: '',
  type: 'folder',
  size: 0,
  modified: 0,
  version: '',
  mode: null,
  link: null
};

function placeOf(localPath: string): Place {
  const [vfolder = '', ...inner] = localPath.split('/').filter(Boolean);
  return { vfolder, path: inner.join('/') };
}

function insideOne(localPath: string): Place {
  const place = placeOf(localPath);
  if (!place.path) {
    throw new Error('Files go inside a vfolder. Open one, or make one with "New Vfolder".');
  }
  return place;
}

function modelOf(path: string, file: FileInfo, writable: boolean): Contents.IModel {
  const isFolder = file.type === 'folder';
  const time = file.modified ? new Date(file.modified / 1e6).toISOString() : '';
  return {
    name: PathExt.basename(path),
    path,
    type: isFolder ? 'directory' : path.endsWith('.ipynb') ? 'notebook' : 'file',
    writable,
    created: time,
    last_modified: time,
    size: isFolder ? undefined : file.size,
    // By this JupyterLab notices, before it saves, that someone else has.
    hash: file.version,
    hash_algorithm: 'version',
    mimetype: '',
    format: null,
    content: null
  };
}

function modelOfVfolder(vfolder: Vfolder): Contents.IModel {
  const folder = { ...FOLDER, modified: Date.parse(vfolder.created_at) * 1e6 };
  return modelOf(vfolder.full_name, folder, vfolder.access === 'rw');
}

/** The vfolders as JupyterLab's files. Each is a folder at the top, under its full name. */
export class VfolderDrive implements Contents.IDrive {
  readonly name = DRIVE;
  readonly fileChanged = new Signal<this, Contents.IChangedArgs>(this);
  isDisposed = false;

  private readonly uploads = new Map<string, Upload>();

  constructor(private readonly api: VfolderApi) {}

  get serverSettings(): ServerConnection.ISettings {
    return this.api.settings;
  }

  dispose(): void {
    this.isDisposed = true;
    Signal.clearData(this);
  }

  async get(localPath: string, options: Contents.IFetchOptions = {}): Promise<Contents.IModel> {
    const place = placeOf(localPath);
    if (!place.vfolder) {
      const ready = (await this.api.list()).filter(each => each.state === 'ready');
      return { ...modelOf('', FOLDER, false), format: 'json', content: ready.map(modelOfVfolder) };
    }
    const [vfolder, file] = await Promise.all([this.api.get(place.vfolder), this.api.entry(place)]);
    const writable = vfolder.access === 'rw';
    const model = modelOf(localPath, file, writable);
    if (options.content === false) {
      return model;
    }
    if (file.type === 'folder') {
      const content = (await this.api.files(place)).map(each =>
        modelOf(`${place.vfolder}/${each.path}`, each, writable)
      );
      return { ...model, format: 'json', content };
    }
    const type = options.type ?? model.type;
    const format = options.format ?? (type === 'notebook' ? 'json' : undefined);
    return { ...model, type, ...(await decode(await this.api.read(place, file.version), format)) };
  }

  getDownloadUrl(localPath: string): Promise<string> {
    return Promise.resolve(this.api.downloadUrl(placeOf(localPath)));
  }

  async save(localPath: string, model: Partial<Contents.IModel> = {}): Promise<Contents.IModel> {
    const place = insideOne(localPath);
    let file = FOLDER;
    if (model.type === 'directory') {
      await this.api.makeFolder(place);
    } else if (model.chunk === undefined) {
      file = await this.api.write(place, encode(model));
    } else {
      // An upload's chunks count from 1, and the last is -1.
      const begun = model.chunk === 1 ? undefined : this.uploads.get(localPath);
      const upload = await this.api.add(
        place,
        begun ?? (await this.api.begin(place)),
        encode(model)
      );
      this.uploads.set(localPath, upload);
      if (model.chunk !== -1) {
        return modelOf(localPath, { ...FOLDER, type: 'file' }, true);
      }
      this.uploads.delete(localPath);
      file = await this.api.commit(place, upload);
    }
    return this.announce('save', modelOf(localPath, file, true));
  }

  async newUntitled({
    path = '',
    type,
    ext
  }: Contents.ICreateOptions = {}): Promise<Contents.IModel> {
    if (type === 'directory') {
      const folder = await this.unused(path, 'Untitled Folder', '');
      await this.api.makeFolder(insideOne(folder));
      return this.announce('new', modelOf(folder, FOLDER, true));
    }
    const [name, content] =
      type === 'notebook'
        ? [await this.unused(path, 'Untitled', '.ipynb'), JSON.stringify(EMPTY_NOTEBOOK)]
        : [await this.unused(path, 'untitled', PathExt.normalizeExtension(ext ?? '.txt')), ''];
    const file = await this.api.write(insideOne(name), new Blob([content]), true);
    return this.announce('new', modelOf(name, file, true));
  }

  async delete(localPath: string): Promise<void> {
    const place = placeOf(localPath);
    await (place.path ? this.api.remove(place) : this.api.trash(place.vfolder));
    this.fileChanged.emit({ type: 'delete', oldValue: { path: localPath }, newValue: null });
  }

  async rename(oldPath: string, newPath: string): Promise<Contents.IModel> {
    const [from, to] = [placeOf(oldPath), placeOf(newPath)];
    if (!from.path && !to.path) {
      const name = to.vfolder.slice(to.vfolder.lastIndexOf('+') + 1);
      newPath = (await this.api.rename(from.vfolder, name)).full_name;
    } else if (from.vfolder === to.vfolder) {
      await this.api.move(insideOne(oldPath), insideOne(newPath).path);
    } else {
      if ((await this.namesIn(PathExt.dirname(newPath))).has(PathExt.basename(newPath))) {
        throw new Error(`${newPath} exists already.`);
      }
      await this.api.copy(insideOne(oldPath), insideOne(newPath));
      await this.api.remove(from);
    }
    return this.announce('rename', await this.get(newPath, { content: false }), { path: oldPath });
  }

  async copy(localPath: string, toFolder: string): Promise<Contents.IModel> {
    const extension = PathExt.extname(localPath);
    const name = await this.unused(toFolder, PathExt.basename(localPath, extension), extension);
    await this.api.copy(placeOf(localPath), insideOne(name));
    return this.announce('new', await this.get(name, { content: false }));
  }

  /** None are kept: they would count against the quota, and show in every mount. */
  createCheckpoint(): Promise<Contents.ICheckpointModel> {
    return Promise.resolve({ id: '', last_modified: '' });
  }

  listCheckpoints(): Promise<Contents.ICheckpointModel[]> {
    return Promise.resolve([]);
  }

  restoreCheckpoint(): Promise<void> {
    return Promise.reject(new Error('A vfolder keeps no checkpoints.'));
  }

  deleteCheckpoint(): Promise<void> {
    return Promise.resolve();
  }

  private async namesIn(folder: string): Promise<Set<string>> {
    const found = (await this.get(folder)).content as Contents.IModel[];
    return new Set(found.map(each => each.name));
  }

  private async unused(folder: string, stem: string, extension: string): Promise<string> {
    const taken = await this.namesIn(folder);
    let name = stem + extension;
    for (let number = 1; taken.has(name); number++) {
      name = `${stem}${number}${extension}`;
    }
    return PathExt.join(folder, name);
  }

  private announce(
    type: Contents.IChangedArgs['type'],
    newValue: Contents.IModel,
    oldValue: Partial<Contents.IModel> | null = null
  ): Contents.IModel {
    this.fileChanged.emit({ type, oldValue, newValue });
    return newValue;
  }
}
