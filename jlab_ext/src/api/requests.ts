import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

import type { components } from './schema';

export type Schemas = components['schemas'];
export type Query = Record<string, string>;

export const API = 'aliquot/api/v1';

/** JupyterLab tells a missing file from other failures by the response. */
export class ApiError extends ServerConnection.ResponseError {
  constructor(
    response: Response,
    message: string,
    readonly code?: string
  ) {
    super(response, message);
  }
}

export function urlOf(settings: ServerConnection.ISettings, path: string, query?: Query): string {
  const url = URLExt.join(settings.baseUrl, path);
  return query ? `${url}?${new URLSearchParams(query).toString()}` : url;
}

/** With a body it is a POST. Any answer but success is thrown. */
export async function send(
  settings: ServerConnection.ISettings,
  path: string,
  body?: object,
  query?: Query
): Promise<Response> {
  const init = body && { method: 'POST', body: body instanceof Blob ? body : JSON.stringify(body) };
  let response: Response;
  try {
    response = await ServerConnection.makeRequest(
      urlOf(settings, path, query),
      init ?? {},
      settings
    );
  } catch (cause) {
    throw new Error('The Jupyter server does not answer.', { cause });
  }
  if (response.ok) {
    return response;
  }
  const fallback =
    response.status === 404
      ? "Aliquot's server extension is not loaded. Restart Jupyter, or run `aliquot doctor`."
      : `The Jupyter server answered ${response.status}.`;
  const reply = (await response.json().catch(() => null)) as Partial<Schemas['ErrorReply']> | null;
  throw new ApiError(response, reply?.error?.message ?? fallback, reply?.error?.code);
}

export async function request<T>(...asked: Parameters<typeof send>): Promise<T> {
  const response = await send(...asked);
  return (response.status === 204 ? null : await response.json()) as T;
}
