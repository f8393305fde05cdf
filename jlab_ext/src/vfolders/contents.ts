import { Contents } from '@jupyterlab/services';

type Content = Pick<Contents.IModel, 'content' | 'format'>;

interface Notebook {
  cells?: { metadata?: { trusted?: boolean } }[];
}

/** A file's bytes in the form that JupyterLab asked for; if it did not say, as text if they are. */
export async function decode(blob: Blob, format?: Contents.FileFormat): Promise<Content> {
  const text = format === 'base64' ? null : await textOf(blob);
  if (text === null) {
    if (format && format !== 'base64') {
      throw new Error('It is not UTF-8 text.');
    }
    return { format: 'base64', content: await base64Of(blob) };
  }
  if (format === 'json') {
    return { format, content: untrusted(JSON.parse(text.replace(/^\uFEFF/, '')) as Notebook) };
  }
  return { format: 'text', content: text };
}

export function encode({ content, format }: Partial<Content>): Blob {
  if (format === 'base64') {
    return new Blob([Uint8Array.from(atob(content as string), each => each.charCodeAt(0))]);
  }
  if (format === 'json') {
    return new Blob([JSON.stringify(untrusted(content as Notebook), null, 1), '\n']);
  }
  return new Blob([(content as string | null) ?? '']);
}

/** Jupyter's own server checks a signature. Here anyone who may write could claim trust. */
function untrusted(notebook: Notebook): Notebook {
  const cells = notebook.cells?.map(cell => ({
    ...cell,
    metadata: { ...cell.metadata, trusted: undefined }
  }));
  return JSON.parse(JSON.stringify({ ...notebook, cells })) as Notebook;
}

async function textOf(blob: Blob): Promise<string | null> {
  const bytes = await blob.arrayBuffer();
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return null;
  }
}

function base64Of(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve((reader.result as string).split(',')[1] ?? '');
    reader.onerror = () => reject(new Error('The browser cannot read it.'));
    reader.readAsDataURL(blob);
  });
}
